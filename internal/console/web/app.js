// The list of runs, the held connections, and the loop that keeps the page live.

import {$, api, complain, count, el, fill, moment, pause, status} from './page.js';
import {showRun} from './run.js';
import {showSession} from './session.js';
import {openStart} from './start.js';

const POLL_MS = 500;

function entry(href, current, live, title, badge, note) {
  return el('a.entry', {href, ariaCurrent: current ? 'page' : null},
    el('span.title', el(live ? 'i.dot.live' : 'i.dot'), el('b', title), badge), el('span.note', note));
}

function showLists(state, run, session) {
  const sessions = state.sessions ?? [], runs = state.runs ?? [];
  fill($('sessions'), [sessions, session?.id], () => [
    sessions.length && el('h2', 'Started here'),
    ...sessions.map(s => entry(`#session=${s.id}`, s === session, s.busy, s.title, null,
      s.kind + (s.busy || s.kind === 'conversation' ? '' : ' · ended'))),
  ]);
  fill($('runs'), [runs, !session && run, state.older], () => [
    runs.length && el('h2', 'Runs'),
    ...runs.map(r => entry(`#run=${r.run}`, !session && r.run === run, r.running, r.command || r.run,
      r.findings && el('span.badge.gap', count(r.findings, 'finding')), `${moment(r.started)} · ${status(r)}`)),
    state.older && el('p.note', `${count(state.older, 'older run')}: see rontye runs`),
  ]);
}

const cards = new Map();

function questionCard(q) {
  const button = (answer, label) => el('button', {
    value: answer,
    onclick: () => api(`runs/${q.run}/answer`, {body: {question: q.id, answer}}).then(refresh, complain),
  }, label);
  return el('div.question',
    el('div', el('b', `Allow ${q.pattern}?`), el('span.note.left', {ariaHidden: 'true'}), el('p.mono', q.sentence),
      el('a.note', {href: `#run=${q.run}`}, `${q.command}, run ${q.run}`)),
    el('div.answers', button('once', 'Once'), button('run', 'For this run'), button('always', 'Always'), button('no', 'No')));
}

// A card is never rebuilt, and one that moves up takes no click at once: a
// click must land on the question that was read.
function showQuestions(questions) {
  const open = new Map(questions.map(q => [`${q.run}/${q.id}`, q]));
  for (const [key, card] of cards) {
    if (open.has(key)) continue;
    card.remove();
    cards.delete(key);
    $('questions').classList.add('moving');
    setTimeout(() => $('questions').classList.remove('moving'), 400);
  }
  for (const [key, q] of open) {
    if (!cards.has(key)) cards.set(key, $('questions').appendChild(questionCard(q)));
    const seconds = Math.max(0, Math.round((new Date(q.deadline) - Date.now()) / 1000));
    cards.get(key).querySelector('.left').textContent = ` ${seconds} s to answer`;
  }
  document.title = questions.length ? `(${questions.length}) held · rontye` : 'rontye';
}

let newest = 0;

async function refresh() {
  const mine = ++newest;
  try {
    const state = await api('state');
    if (mine !== newest) return;
    const route = new URLSearchParams(location.hash.slice(1));
    const session = state.sessions?.find(s => String(s.id) === route.get('session'));
    const run = session ? session.run : route.get('run') ?? state.runs?.[0]?.run;
    showLists(state, run, session);
    showQuestions(state.questions ?? []);
    showSession(session);
    $('empty').hidden = Boolean(run || session);
    await showRun(run);
  } catch (error) {
    complain(error);
  }
}

function step(by) {
  const entries = [...document.querySelectorAll('a.entry')];
  entries[entries.findIndex(a => a.ariaCurrent) + by]?.click();
}

addEventListener('keydown', event => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.target.closest('input, textarea, dialog')) return;
  const action = {n: openStart, j: () => step(1), k: () => step(-1), a: () => $('questions').querySelector('button')?.focus()}[event.key];
  if (!action) return;
  event.preventDefault();
  action();
});
addEventListener('hashchange', refresh);
$('new').onclick = openStart;
$('skip').onclick = () => document.querySelector('main').focus();

(async () => {
  for (;; await pause(POLL_MS)) await refresh();
})();
