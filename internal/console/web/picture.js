// The tree and the hosts are lists, and the links between them are drawn over the gap.

import {$, count, el, fill} from './page.js';

const SVG = 'http://www.w3.org/2000/svg';
const SORTS = {agent: 'agent', call: 'tool call', process: 'process'};
const TAGS = {said: 'named, not reached', denied: 'denied', joined: 'as said', model: 'model', unverified: 'unverified'};
const VERBS = {said: 'named', denied: 'was denied', gap: 'reached, unsaid,', model: 'called a model at'};

let drawn = {nodes: [], hosts: [], links: []};

export function showPicture(picture) {
  const p = {...picture, nodes: picture.nodes ?? [], hosts: picture.hosts ?? [], links: picture.links ?? []};
  if (fill($('picture'), picture, () => build(p))) drawLinks();
}

function build(p) {
  drawn = {links: p.links, nodes: p.nodes.map((n, i) => nodeRow(p, n, i)), hosts: p.hosts.map(hostRow)};
  if (!p.nodes.length) return el('p.none', 'No tool call and no traffic so far.');
  drawn.svg = document.createElementNS(SVG, 'svg');
  drawn.svg.ariaHidden = 'true';
  return [
    el('ul.tree', {ariaLabel: 'Agents, tool calls and processes'}, drawn.nodes, p.moreNodes && el('li.note', `and ${count(p.moreNodes, 'more row')}`)),
    drawn.svg,
    el('ul.hosts', {ariaLabel: 'Hosts'}, drawn.hosts, p.moreHosts && el('li.note', `and ${count(p.moreHosts, 'more host')}`)),
  ];
}

function nodeRow(p, n, index) {
  const spoken = p.links.filter(l => l.node === index).map(l => `${VERBS[l.kind] ?? 'reached'} ${p.hosts[l.host].name}`);
  const row = el(`li.${n.sort}`, el(n.gap ? 'span.chip.gap' : 'span.chip', {title: n.label},
    SORTS[n.sort] && el('small', SORTS[n.sort]), el('b', n.label), n.note && el('span.note', n.note)), el('span.spoken', spoken.join('; ')));
  row.style.setProperty('--depth', Math.min(n.depth, 6));
  row.style.setProperty('--below-parent', index - p.nodes.findLastIndex((above, i) => i < index && above.depth < n.depth));
  row.classList.toggle('nested', n.depth > 0);
  if (spoken.length) traceable(row, link => link.node === index);
  return row;
}

function hostRow(h, index) {
  const tag = h.tag || TAGS[h.kind];
  const row = el(`li.${h.kind}`, el('div.line', el('b', {title: h.name}, h.name), tag && el(`span.badge.${h.kind}`, tag)), h.note && el('span.note', h.note));
  traceable(row, link => link.host === index);
  return row;
}

// traceable fades the links of other rows while a row is pointed at or focused.
function traceable(row, mine) {
  const trace = on => drawn.links.forEach((link, i) => drawn.svg.children[i].classList.toggle('faded', on && !mine(link)));
  row.tabIndex = 0;
  row.onmouseenter = row.onfocus = () => trace(true);
  row.onmouseleave = row.onblur = () => trace(false);
}

function drawLinks() {
  if (!drawn.svg?.isConnected) return;
  const box = drawn.svg.getBoundingClientRect();
  const bend = drawn.nodes[0].parentNode.getBoundingClientRect().right - box.left;
  drawn.svg.replaceChildren(...drawn.links.map(link => {
    const from = drawn.nodes[link.node].firstChild.getBoundingClientRect(), to = drawn.hosts[link.host].getBoundingClientRect();
    const x = to.left - box.left, middle = (bend + x) / 2;
    const y1 = from.top + from.height / 2 - box.top, y2 = to.top + to.height / 2 - box.top + (link.kind === 'said' ? -6 : 0);
    const path = document.createElementNS(SVG, 'path');
    path.setAttribute('d', `M${from.right - box.left} ${y1}H${bend}C${middle} ${y1} ${middle} ${y2} ${x} ${y2}`);
    path.setAttribute('class', link.kind);
    return path;
  }));
}

new ResizeObserver(drawLinks).observe($('picture'));
