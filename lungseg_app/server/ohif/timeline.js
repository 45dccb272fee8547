// A clip's frames: which are marked, which are checked, and which is on screen.
import { ACTIONS } from './actions.js';
import { HEADING, button, element, row, shownIf } from './elements.js';
import { byFrame } from './runs.js';
import { session } from './session.js';

const [MARKED, CHECKED, NEITHER] = ['#e5484d', '#46c07a', '#2a3560'];

function numberField(label) {
  const field = element('input', 'rounded px-1', [], { type: 'number', min: 1, ariaLabel: label });
  field.style.cssText = 'width: 52px; height: 32px; color: white; background: #151a40';
  return field;
}

export function createTimeline() {
  const cells = element('div', 'ohif-scrollbar flex flex-wrap px-2 pt-2', [], { id: 'lungseg-timeline' });
  cells.style.cssText = 'gap: 2px; max-height: 104px; overflow-y: auto; padding-bottom: 2px';
  const count = element('div', 'text-aqua-pale px-2 text-[12px]', [], { id: 'lungseg-checked' });
  const [from, to] = [numberField('From frame'), numberField('To frame')];
  const confirmRange = () => {
    if (![from, to].every((field) => field.reportValidity())) return;
    const [first, last] = [from.value - 1, to.value - 1].sort((a, b) => a - b);
    session.confirm({ first, last });
  };

  // A click shows a frame. With Shift, it confirms all from the frame on screen to that one.
  const cell = (frame) => {
    const onclick = (event) => {
      event.currentTarget.blur();
      const [first, last] = [frame, session.labelmap.frameShown()].sort((a, b) => a - b);
      if (event.shiftKey) session.confirm({ first, last });
      session.showFrame(frame);
    };
    return element('button', '', [], { onclick });
  };

  function update() {
    const { labelmap, state } = session;
    shownIf(whole, session.case?.clip && labelmap);
    if (!session.case?.clip || !labelmap) return;
    if (cells.children.length !== labelmap.count) {
      cells.replaceChildren(...Array.from({ length: labelmap.count }, (_, frame) => cell(frame)));
      Object.assign(from, { required: true, max: labelmap.count, value: 1 });
      Object.assign(to, { required: true, max: labelmap.count, value: labelmap.count });
    }
    const [marked, checked, shown] = [
      byFrame(state.runs, labelmap.area),
      new Set(state.checked),
      labelmap.frameShown(),
    ];
    const width = labelmap.count > 120 ? 6 : 14;
    [...cells.children].forEach((node, frame) => {
      const words = [marked.has(frame) ? 'marked' : 'not marked', checked.has(frame) ? 'checked' : 'not checked'];
      node.title = `Frame ${frame + 1}: ${words.join(', ')}`;
      node.style.cssText = `width: ${width}px; height: 22px; background: ${marked.has(frame) ? MARKED : NEITHER};
        border-bottom: 7px solid ${checked.has(frame) ? CHECKED : 'black'};
        outline: ${frame === shown ? '2px solid white' : 'none'}`;
    });
    count.textContent = `${marked.size} marked, ${checked.size} checked, of ${labelmap.count}`;
  }

  const whole = element('div', '', [
    element('div', HEADING, 'Frames: red is marked, green is checked'),
    cells,
    count,
    row(button(ACTIONS.confirm), button(ACTIONS.uncheck)),
    row(from, 'to', to, button({ label: 'Confirm range', run: confirmRange })),
  ]);
  session.addEventListener('change', update);
  document.addEventListener(cornerstone.Enums.Events.STACK_NEW_IMAGE, update, true);
  update();
  return whole;
}
