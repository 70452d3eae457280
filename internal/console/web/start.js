// The form that starts a run.

import {$, api, complain, el} from './page.js';

const form = $('start').querySelector('form');
const fields = form.elements;
let presets = [];

const commandOf = preset => fields.kind.value === 'conversation' ? preset.headless : preset.program;

function showKind() {
  $('what').hidden = fields.kind.value === 'shell';
  $('headless').hidden = fields.kind.value !== 'conversation';
  // A command that was typed stays; a preset follows the kind.
  const preset = presets.find(p => fields.command.value ? [p.program, p.headless].includes(fields.command.value) : p.installed);
  if (preset) fields.command.value = commandOf(preset);
}

export function openStart() {
  $('start-error').textContent = '';
  $('start').showModal();
}

api('presets').then(list => {
  presets = list;
  $('presets').append(...list.map(p => el(p.installed ? 'button' : 'button.absent', {
    type: 'button', title: p.installed ? '' : 'not on this machine', onclick: () => { fields.command.value = commandOf(p); },
  }, p.program)));
}, complain);

for (const radio of fields.kind) radio.onchange = showKind;
$('cancel').onclick = () => $('start').close();
form.onsubmit = async event => {
  event.preventDefault();
  const body = {};
  for (const name of ['kind', 'command', 'dir', 'on']) body[name] = fields[name].value;
  for (const name of ['seal', 'ask', 'enforce', 'enforceSaid']) body[name] = fields[name].checked;
  try {
    location.hash = `session=${await api('sessions', {body})}`;
    $('start').close();
  } catch (error) {
    $('start-error').textContent = error.message;
  }
};
