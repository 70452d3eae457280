// One run: its heading, findings, picture, timeline and tables.

import {$, api, clock, complain, count, el, fill, moment, status} from './page.js';
import {showPicture} from './picture.js';

const SHOWN_FINDINGS = 5;

// An end of 0 follows the newest line.
let view = {};
let timeline;

export async function showRun(run) {
  if (run !== view.run) {
    view = {run, show: view.show ?? 'notable', end: 0, have: ''};
    $('verified').textContent = '';
    $('run').hidden = true;
  }
  if (!run) return;
  const asked = view;
  const d = await api(`runs/${encodeURIComponent(run)}`, {query: {show: view.show, end: view.end, have: view.have}});
  if (!d || asked !== view) return;
  const fresh = !view.have;
  view.have = d.version;
  $('run').hidden = false;
  showHeading(d);
  showPicture(d.picture);
  showTimeline(d.timeline, fresh);
  showTables(d);
}

function showHeading(d) {
  const c = d.counts;
  fill($('heading'), [d.run, status(d), c, d.damaged], () => [
    el('div.line', el('h1', d.command || d.run),
      el(d.seal.held ? 'span.badge.joined' : 'span.badge.gap', d.seal.held ? 'sealed' : 'NOT sealed'),
      el('span.badge', d.mode), d.enforceSaid && el('span.badge', 'enforce-said'),
      el(status(d) === 'running' ? 'span.badge.model' : 'span.badge', status(d)), d.damaged && el('span.badge.gap', 'damaged record')),
    el('p.note', [moment(d.started), count(c.toolCalls, 'tool call'), count(c.requests, 'request'), count(c.denials, 'denial'),
      c.findings ? count(c.findings, 'finding') : 'no findings', `run ${d.run}`].join(' · ')),
  ]);
  const findings = (d.findings ?? []).slice(0, SHOWN_FINDINGS);
  fill($('findings'), [findings, c.findings], () => [
    ...findings.map(sentence => el('li', el('b', 'Finding'), el('span', sentence))),
    c.findings > findings.length && el('li', `and ${count(c.findings - findings.length, 'more finding')}, in the timeline`),
  ]);
}

const TONES = {FINDING: 'gap', DENIED: 'denied', UNVERIFIED: 'denied', ASKING: 'denied', model: 'model', tool: 'joined'};

function showTimeline(t, fresh) {
  timeline = t;
  const box = $('timeline'), rows = t.rows ?? [];
  const following = fresh || box.scrollTop + box.clientHeight >= box.scrollHeight - 8;
  fill(box, rows, () => rows.length ? el('table', rows.map(r =>
    el(`tr.${TONES[r.label] ?? ''}`, el('td.note', clock(r.time)), el('th', {scope: 'row'}, r.label), el('td', r.sentence)),
  )) : el('p.none', 'Nothing of this sort.'));
  if (following) box.scrollTop = view.end && !t.from ? 0 : box.scrollHeight;
  $('pages').hidden = t.total <= t.size;
  $('range').textContent = `${(t.from + 1).toLocaleString()} to ${(t.from + rows.length).toLocaleString()} of ${t.total.toLocaleString()}`;
  $('oldest').disabled = $('earlier').disabled = !t.from;
  $('later').disabled = $('newest').disabled = !view.end;
}

function turnTo(change) {
  view = {...view, ...change, have: ''};
  if (view.end >= timeline.total) view.end = 0;
  for (const tab of $('show').children) tab.ariaPressed = String(tab.value === view.show);
  showRun(view.run).catch(complain);
}

function table(box, rows, total, none, build) {
  fill(box, [rows, total, none], () => rows
    ? [...rows.map(build), total > rows.length && el('p.none', `and ${(total - rows.length).toLocaleString()} more`)]
    : el('p.none', none));
}

const tally = t => el('div.item', el('div.line', el('span.mono', t.text), t.times > 1 && el('span.note', `×${t.times.toLocaleString()}`)),
  t.note && el('span.note', t.note));

function showTables(d) {
  const most = Math.max(1, ...(d.models ?? []).map(m => m.in + m.out));
  const bar = (tokens, selector) => {
    const part = el(selector);
    part.style.width = `${100 * tokens / most}%`;
    return part;
  };
  table($('models'), d.models, d.counts.models, 'No model was called.', m => el('div.item',
    el('div.line', el('span.mono', m.name), el('span.note', count(m.calls, 'call'))),
    el('div.bar', bar(m.in, 'i'), bar(m.out, 'i.out')),
    el('span.note', m.in + m.out ? `${m.in.toLocaleString()} in · ${m.out.toLocaleString()} out` : 'no counts were reported')));
  table($('files'), d.files, d.counts.files, 'None.', tally);
  table($('verdicts'), d.verdicts, d.counts.verdicts, d.judge && d.judge !== 'off' ? `None yet (judge: ${d.judge}).` : 'Judging is off.', tally);
  const lacks = d.seal.lacks ?? [];
  fill($('seal'), d.seal, () => el('div.item',
    el('span', `${d.seal.held ? 'Sealed' : 'Not sealed'} (${d.seal.rung}).`),
    d.seal.why && el('span.note', d.seal.why), lacks.map(what => el('span.note', `Lacks: ${what}`))));
}

for (const tab of $('show').children) tab.onclick = () => turnTo({show: tab.value, end: 0});
$('oldest').onclick = () => turnTo({end: timeline.size});
$('earlier').onclick = () => turnTo({end: Math.max(timeline.from, timeline.size)});
$('later').onclick = () => turnTo({end: view.end + timeline.size});
$('newest').onclick = () => turnTo({end: 0});
$('verify').onclick = () => {
  const run = view.run;
  api(`runs/${encodeURIComponent(run)}/verify`).then(v => {
    if (run === view.run) $('verified').textContent = `Record ${v.state}: ${v.detail}.`;
  }, complain);
};
