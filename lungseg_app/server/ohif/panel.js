// The side panel, as plain elements with OHIF's own classes. Text is only ever set as text.
import { ACTIONS } from './actions.js';
import { session } from './session.js';

const BUTTON = 'rounded px-2 h-[32px] text-[13px] text-white whitespace-nowrap';
const HEADING = 'bg-secondary-dark text-aqua-pale px-2 py-1 text-[13px] mt-2';

function element(tag, className, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), { className }, properties);
  made.append(...[children].flat());
  return made;
}

function button(name, colour = 'bg-customblue-30 hover:bg-customblue-50') {
  const { label, key, run } = ACTIONS[name];
  const hint = element('kbd', 'ml-2 text-[11px] opacity-50', key.toUpperCase());
  // A focused button would be pressed again by the space bar, which resets the view.
  const onclick = (event) => {
    event.currentTarget.blur();
    run();
  };
  return element('button', `${BUTTON} ${colour} flex-1`, [label, hint], { onclick });
}

function slider(label, range, set) {
  const value = element('span', 'w-16 text-right');
  const input = element('input', 'flex-1', [], { type: 'range', ariaLabel: label, ...range });
  input.style.cssText = 'min-width: 0; appearance: auto; background: none; accent-color: #5acce6';
  input.oninput = () => set(Number(input.value));
  input.onchange = () => input.blur();
  const row = element('label', 'flex items-center gap-2 px-2 pt-2', [element('span', 'w-20', label), input, value]);
  const show = (position, text) => {
    input.value = position;
    value.textContent = text;
  };
  return { row, show };
}

function lesionRow(lesion) {
  const sureness = lesion.confidence === null ? '' : `${Math.round(100 * lesion.confidence)} %`;
  const size = `${lesion.diameter.toFixed(lesion.unit === 'mm' ? 1 : 0)} ${lesion.unit}`;
  const cells = [
    element('span', 'text-aqua-pale w-6 text-left', String(lesion.number)),
    element('span', 'flex-1 text-left', [size, lesion.texture ?? lesion.shape].filter(Boolean).join(', ')),
    element('span', 'text-aqua-pale', sureness),
  ];
  const show = { title: `Show lesion ${lesion.number}`, onclick: () => session.jumpTo(lesion) };
  const remove = { title: `Delete lesion ${lesion.number}`, onclick: () => session.remove(lesion) };
  const figure = ([heading, value]) =>
    element('div', 'flex justify-between px-2 text-[12px]', [
      element('span', 'text-aqua-pale', heading),
      element('span', '', value),
    ]);
  return element('li', 'bg-primary-dark hover:bg-secondary-dark mt-px', [
    element('div', 'flex', [
      element('button', 'flex flex-1 px-2 py-2', cells, show),
      element('button', 'text-primary-active px-3', '✕', remove),
    ]),
    ...(lesion === session.chosen ? lesion.described.map(figure) : []),
  ]);
}

export function createPanel() {
  const title = element('div', 'truncate px-2 pt-2 text-[14px]');
  const status = element('div', 'text-aqua-pale px-2', [], { role: 'status', id: 'lungseg-status' });
  const list = element('ul', 'ohif-scrollbar flex-1 overflow-y-auto', [], { id: 'lungseg-lesions' });
  const row = (...buttons) => element('div', 'flex gap-2 px-2 pt-2', buttons);
  const brush = slider('Brush radius', { min: 1, max: 60 }, (pixels) => session.setBrush(pixels * session.case?.pixel));
  const sensitivity = slider('Sensitivity', { min: 0.05, max: 0.95, step: 0.05 }, (value) => {
    session.sensitivity = value;
    session.changed();
  });

  function update() {
    const { lesions } = session.state;
    title.textContent = session.case?.id ?? '';
    const standing = session.edited ? 'Edited, not submitted' : session.submitted ? 'Submitted' : 'Not submitted';
    status.textContent = session.doing || (session.case ? standing : 'Loading…');
    brush.show(session.brush / (session.case?.pixel ?? 1), `${session.brush} ${session.case?.unit ?? ''}`);
    sensitivity.show(session.sensitivity, session.sensitivity.toFixed(2));
    list.replaceChildren(...(lesions.length ? lesions.map(lesionRow) : [element('li', 'px-2 py-2', 'None marked')]));
  }
  session.addEventListener('change', update);
  update();

  return element('div', 'flex h-full flex-col text-[13px] text-white', [
    title,
    status,
    row(button('submit', 'bg-primary-main hover:bg-customblue-80'), button('noLesion')),
    row(button('next'), button('skip')),
    element('div', HEADING, 'Tools'),
    brush.row,
    sensitivity.row,
    row(button('segment')),
    element('div', HEADING, 'Lesions: diameter and confidence'),
    list,
    element('div', 'text-aqua-pale p-2 text-[11px]', 'A research tool, not a medical device.'),
  ]);
}
