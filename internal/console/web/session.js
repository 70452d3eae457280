// The open session: a terminal or a conversation.

import {$, Refusal, api, complain, el, fill, pause} from './page.js';
import {encodeKey, encodePaste} from './keys.js';

const FRAME_MS = 25;
const CHUNK = 1 << 16;

// open is {id, back, screen, polling, outbox}, or null.
let open = null;

export function showSession(session) {
  $('session').hidden = !session;
  if (session?.id !== open?.id) {
    open?.polling.abort();
    open = session ? {id: session.id, back: 0, outbox: []} : null;
    if (session) begin(session);
  }
  if (!session) return;
  $('stop').hidden = !session.busy;
  $('say').querySelector('button').disabled = session.busy;
}

function begin(session) {
  const talks = session.kind === 'conversation';
  $('session-title').textContent = session.title;
  $('session-note').textContent = talks ? 'Each prompt is a run of its own.' : '';
  $('terminal').hidden = talks;
  $('conversation').hidden = !talks;
  $('screen').replaceChildren();
  fill($('turns'), null, () => null);
  $(talks ? 'prompt' : 'keys').focus();
  watch(open);
}

// watch asks for the content again each time that it changes.
async function watch(s) {
  s.polling?.abort();
  const {signal} = s.polling = new AbortController();
  for (let have = 0; !signal.aborted; await pause(FRAME_MS)) {
    try {
      const content = await api(`sessions/${s.id}`, {query: {have, back: s.back}, signal});
      have = content.version;
      if (content.screen) showScreen(s, content);
      else showTurns(content.turns ?? []);
    } catch (error) {
      if (error instanceof Refusal) return;
      await pause(1000);
    }
  }
}

// send keeps input in order, and joins the keys that are typed meanwhile.
async function send(body) {
  const s = open, last = s.outbox.at(-1);
  if (s.outbox.length > 1 && body.text && last.text?.length < CHUNK) last.text += body.text;
  else if (s.outbox.push(body) === 1) {
    for (; s.outbox.length; s.outbox.shift()) await api(`sessions/${s.id}`, {body: s.outbox[0]}).catch(complain);
  }
}

const colour = value => value.startsWith('#') ? value : `var(--ansi${value})`;

function spanOf(span) {
  const node = el('span', span.text);
  node.className = span.class ?? '';
  if (span.fg) node.style.setProperty('--fg', colour(span.fg));
  if (span.bg) node.style.setProperty('--bg', colour(span.bg));
  if (span.cells) node.style.width = `${span.cells}ch`;
  return node;
}

function showScreen(s, {screen, exit}) {
  const first = !s.screen, box = $('screen');
  s.screen = screen;
  while (box.children.length > screen.lines.length) box.lastChild.remove();
  screen.lines.forEach((line, y) => fill(box.children[y] ?? box.appendChild(el('div')), line, () => line.map(spanOf)));
  $('session-note').textContent = screen.back ? `${screen.back} lines back`
    : exit === null ? 'Shift+Esc leaves the terminal' : `ended with exit code ${exit}`;
  if (first) fit();
}

function fit() {
  if (!open?.screen) return;
  const cell = $('ruler').getBoundingClientRect(), box = $('screen');
  const cols = Math.floor(box.clientWidth / (cell.width / 10)), rows = Math.floor(box.clientHeight / cell.height);
  if (cols !== open.screen.cols || rows !== open.screen.lines.length) send({cols, rows});
}

function scrollTo(back) {
  back = Math.max(0, Math.min(back, open.screen?.history ?? 0));
  if (back === open.back) return;
  open.back = back;
  watch(open);
}

function type(text) {
  scrollTo(0);
  if (text) send({text});
}

$('keys').onkeydown = event => {
  if (event.isComposing) return;
  const page = {PageUp: 1, PageDown: -1}[event.key], keys = encodeKey(event, open.screen);
  if (event.shiftKey && event.key === 'Escape') $('close').focus();
  else if (event.shiftKey && page) scrollTo(open.back + page * (open.screen.lines.length - 1));
  else if (keys) type(keys);
  else return;
  event.preventDefault();
};
$('keys').oninput = event => {
  if (event.isComposing) return;
  type($('keys').value);
  $('keys').value = '';
};
$('keys').addEventListener('compositionend', $('keys').oninput);
$('keys').onpaste = event => {
  event.preventDefault();
  type(encodePaste(event.clipboardData.getData('text'), open.screen));
};
$('terminal').onclick = () => getSelection().isCollapsed && $('keys').focus();
$('terminal').addEventListener('wheel', event => {
  if (!open.screen?.history || event.deltaY > 0 && !open.back) return;
  event.preventDefault();
  scrollTo(open.back - 3 * Math.sign(event.deltaY));
}, {passive: false});
new ResizeObserver(fit).observe($('terminal'));

function showTurns(turns) {
  const box = $('turns'), following = box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
  fill(box, turns, () => turns.length ? turns.flatMap(t => [
    el('p.prompt', t.prompt), t.reply && el('p.reply', t.reply), t.stderr && el('p.stderr', t.stderr),
    t.exit !== 0 && el('p.note', t.exit === null ? 'Working…' : `Ended with exit code ${t.exit}.`),
  ]) : el('p.none', 'Write the first prompt below.'));
  if (following) box.scrollTop = box.scrollHeight;
}

$('prompt').onkeydown = event => {
  if (event.key !== 'Enter' || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  $('say').requestSubmit();
};
$('say').onsubmit = event => {
  event.preventDefault();
  const text = $('prompt').value;
  $('prompt').value = '';
  api(`sessions/${open.id}`, {body: {text}}).catch(error => {
    $('prompt').value = text + $('prompt').value;
    complain(error);
  });
};
$('stop').onclick = () => send({stop: true});
$('close').onclick = () => {
  if ($('stop').hidden || confirm('This ends the run. Close it?')) send({close: true});
};
