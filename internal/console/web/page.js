// What every part of the page uses. Text enters the page only as text nodes.

export const $ = id => document.getElementById(id);

// el('a.run', {href}, 'text', node) builds an element. Empty children are left out.
export function el(selector, ...children) {
  const [tag, ...classes] = selector.split('.');
  const node = document.createElement(tag);
  node.className = classes.join(' ').trim();
  if (children[0]?.constructor === Object) Object.assign(node, children.shift());
  node.append(...children.flat().filter(child => child));
  return node;
}

const drawn = new WeakMap();

// fill rebuilds a box only if its data changed, so that focus and selection stay.
export function fill(box, data, build) {
  const text = JSON.stringify(data);
  if (drawn.get(box) === text) return false;
  drawn.set(box, text);
  const focused = box.contains(document.activeElement) && document.activeElement.href;
  box.replaceChildren(...[build()].flat().filter(child => child));
  if (focused) [...box.querySelectorAll('a')].find(a => a.href === focused)?.focus();
  return true;
}

const token = new URLSearchParams(location.search).get('token');

// Refusal is an answer of the console's, where any other error means that it is gone.
export class Refusal extends Error {}

export async function api(path, {query, body, signal} = {}) {
  const url = `api/${path}?${new URLSearchParams({...query, token})}`;
  const reply = await fetch(url, body ? {method: 'POST', body: JSON.stringify(body), signal} : {signal});
  if (!reply.ok) throw new Refusal((await reply.text()).trim());
  return reply.json();
}

let clearing;

// complain shows an error for a few seconds.
export function complain(error) {
  $('trouble').textContent = error instanceof Refusal ? error.message : 'The console is not answering. Is rontye console still running?';
  $('trouble').hidden = false;
  clearTimeout(clearing);
  clearing = setTimeout(() => { $('trouble').hidden = true; }, 5000);
}

export const pause = ms => new Promise(resolve => setTimeout(resolve, ms));
export const count = (n, noun) => `${n.toLocaleString()} ${noun}${n === 1 ? '' : 's'}`;

const clockFormat = new Intl.DateTimeFormat([], {timeStyle: 'medium', hourCycle: 'h23'});
const dayFormat = new Intl.DateTimeFormat([], {month: 'short', day: 'numeric'});
export const clock = time => clockFormat.format(new Date(time));
export const moment = time => `${dayFormat.format(new Date(time))}, ${clock(time)}`;

export function status(run) {
  if (run.exit !== null) return `exit ${run.exit}`;
  return run.running ? 'running' : 'cut short';
}
