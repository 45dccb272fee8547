// The side panel.
import { ACTIONS } from './actions.js';
import { changesText, createMissingLesions } from './earlier.js';
import { HEADING, button, element, row, shownIf } from './elements.js';
import { createLesions } from './lesions.js';
import { createPossibleLesions } from './possible.js';
import { session } from './session.js';
import { createTimeline } from './timeline.js';

const MAIN = 'bg-primary-main hover:bg-customblue-80';

function slider(label, range, set) {
  const value = element('span', 'w-16 text-right');
  const input = element('input', 'flex-1', [], { type: 'range', ariaLabel: label, ...range });
  input.style.cssText = 'min-width: 0; appearance: auto; background: none; accent-color: #5acce6';
  input.oninput = () => set(Number(input.value));
  input.onchange = () => input.blur();
  const line = element('label', 'flex items-center gap-2 px-2 pt-2', [element('span', 'w-20', label), input, value]);
  const show = (position, text) => {
    input.value = position;
    value.textContent = text;
  };
  return { line, show };
}

const ADVICE = {
  flagged: 'It has no label until the mask is changed.',
  disputed: 'Press O to compare the readings.',
};

// What the reader must know. Each stays for as long as it holds.
function notices() {
  const { state, standing, failure, warning, problem } = session;
  const held = standing?.held_by && `${standing.held_by} has this case open too.`;
  const contested = standing?.state in ADVICE && `This case was ${standing.described}\n${ADVICE[standing.state]}`;
  const locked = session.case?.locked && 'The study is locked, so nothing can be submitted.';
  const uncompared = state.baseline?.problem && `This scan was ${state.baseline.problem}.`;
  return [locked, state.warning, failure, problem, warning || contested, held, uncompared]
    .filter(Boolean)
    .map((text) => {
      const notice = element('div', 'mt-2 rounded px-2 py-1', text);
      notice.style.cssText = 'background: #ffe9a8; color: #1c2733; overflow-wrap: anywhere; white-space: pre-line';
      return notice;
    });
}

function statusText() {
  const { doing, edited, state, problem } = session;
  if (doing) return doing;
  if (!session.labelmap) return problem ? 'Not opened; reload the page' : 'Loading…';
  return edited ? 'Edited, not submitted' : state.read ? 'Submitted' : 'Not submitted';
}

function settingText() {
  return [
    session.standing?.blind && 'Blind reading.',
    session.case?.without_model && 'No model: draw with the brush (B).',
    changesText(),
  ]
    .filter(Boolean)
    .join(' ');
}

export function createPanel() {
  const title = element('div', 'truncate px-2 pt-2 text-[14px]');
  const status = element('div', 'text-aqua-pale px-2', [], { role: 'status', id: 'lungseg-status' });
  const origin = element('div', 'text-aqua-pale px-2', [], { id: 'lungseg-origin' });
  const alerts = element('div', 'px-2', [], { role: 'alert', id: 'lungseg-notices' });
  const setting = element('div', 'text-aqua-pale px-2', [], { id: 'lungseg-setting' });
  const heading = element('div', HEADING);
  const readings = row(button(ACTIONS.readings));
  const [approve, flag] = [button(ACTIONS.approve), button(ACTIONS.flag)];
  const review = row(approve, flag);
  const brush = slider('Brush radius', { min: 1, max: 60 }, (pixels) => session.setBrush(pixels * session.case?.pixel));
  const sensitivity = slider('Sensitivity', { min: 0.05, max: 0.95, step: 0.05 }, (value) => {
    session.sensitivity = value;
    session.changed();
  });
  const model = element('div', '', [sensitivity.line, row(button(ACTIONS.segment))]);

  function update() {
    const { state, standing } = session;
    title.textContent = session.case?.id ?? '';
    status.textContent = statusText();
    const isLabel = state.revision === standing?.reading && ['read', 'agreed', 'approved'].includes(standing.state);
    origin.textContent = isLabel ? `Label: ${standing.described}` : state.origin;
    alerts.replaceChildren(...notices());
    shownIf(readings, standing?.seen);
    heading.textContent =
      state.lesions?.length > 1
        ? `${state.lesions.length} lesions (Q: next), size and confidence`
        : 'Lesions: size and confidence';
    setting.textContent = settingText();
    shownIf(model, !session.case?.without_model);
    shownIf(review, session.case?.reviewer && !standing?.blind);
    shownIf(flag, standing?.reading);
    brush.show(session.brush / (session.case?.pixel ?? 1), `${session.brush} ${session.case?.unit ?? ''}`);
    sensitivity.show(session.sensitivity, session.sensitivity.toFixed(2));
  }
  session.addEventListener('change', update);
  update();

  return element('div', 'ohif-scrollbar h-full overflow-y-auto text-[13px] text-white', [
    title,
    status,
    origin,
    setting,
    alerts,
    row(button(ACTIONS.submit, MAIN), button(ACTIONS.noLesion)),
    row(button(ACTIONS.next), button(ACTIONS.skip)),
    review,
    readings,
    createTimeline(),
    element('div', HEADING, 'Tools'),
    brush.line,
    model,
    createPossibleLesions(),
    heading,
    createLesions(),
    createMissingLesions(),
    element('div', 'text-aqua-pale p-2 text-[11px]', 'A research tool, not a medical device.'),
  ]);
}
