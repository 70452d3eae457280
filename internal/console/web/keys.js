// Keys as an xterm sends them.

const PLAIN = {Enter: '\r', Backspace: '\x7f', Tab: '\t', Escape: '\x1b'};
const CURSOR = {ArrowUp: 'A', ArrowDown: 'B', ArrowRight: 'C', ArrowLeft: 'D', Home: 'H', End: 'F'};
const FUNCTION = {F1: 'P', F2: 'Q', F3: 'R', F4: 'S'};
const NUMBERED = {Insert: 2, Delete: 3, PageUp: 5, PageDown: 6, F5: 15, F6: 17, F7: 18, F8: 19, F9: 20, F10: 21, F11: 23, F12: 24};

// encodeKey gives '' for a key that types text, or that is the browser's.
export function encodeKey(event, screen) {
  const {key, shiftKey, altKey, ctrlKey} = event;
  if (event.metaKey || event.getModifierState('AltGraph') || shiftKey && (ctrlKey && key.length === 1 && key !== '_' || key === 'Insert')) return '';
  const modifiers = 1 + shiftKey + 2 * altKey + 4 * ctrlKey, meta = altKey ? '\x1b' : '';
  const final = CURSOR[key] ?? FUNCTION[key];
  if (final && modifiers > 1) return `\x1b[1;${modifiers}${final}`;
  if (final) return (FUNCTION[key] || screen?.cursorKeys ? '\x1bO' : '\x1b[') + final;
  if (NUMBERED[key]) return `\x1b[${NUMBERED[key]}${modifiers > 1 ? `;${modifiers}` : ''}~`;
  if (shiftKey && key === 'Tab') return '\x1b[Z';
  if (shiftKey && key === 'Enter') return '\x1b\r'; // a new line in agents' prompts
  if (PLAIN[key]) return meta + PLAIN[key];
  if (ctrlKey && /^[ @-_a-z]$/.test(key)) return meta + String.fromCharCode(key.charCodeAt(0) & 0x1f);
  return altKey && !ctrlKey && /^[ -~]$/.test(key) ? meta + key : '';
}

// encodePaste drops escapes, with which pasted text could end its own bracket.
export function encodePaste(text, screen) {
  text = text.replace(/\r?\n/g, '\r').replaceAll('\x1b', '');
  return screen?.bracketedPaste ? `\x1b[200~${text}\x1b[201~` : text;
}
