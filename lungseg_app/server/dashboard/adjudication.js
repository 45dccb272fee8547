// All readers' outlines together, and a reviewer's choice among them for each lesion.
import { element, note } from './page.js';
import { SLOW, call } from './server.js';

const [MAJORITY, NOBODY] = [-1, -2];

function marked(mark) {
  if (!mark) return 'marked nothing here';
  const said = Object.entries(mark.attributes).map(([name, value]) => `${name.replaceAll('_', ' ')}: ${value}`);
  return [`${mark.diameter.toFixed(1)} ${mark.unit}`, ...said].join('; ');
}

// `settled` is told that the case has its label, and `edit` the revision that the reviewer goes on to edit.
export async function adjudication({ study, settled, edit, failed }) {
  const { clip, seen, rule, readers, slices, lesions } = await call('GET', `/review/${study}/lesions`, {
    seconds: SLOW,
  });
  // Where the readers differ, nothing is chosen for the reviewer.
  const choices = lesions.map(({ agreed }) => (agreed ? MAJORITY : null));
  const unit = clip ? 'Frame' : 'Slice';
  const [tabs, options] = [element('div', [], { className: 'bar' }), element('div', [], { role: 'radiogroup' })];
  const [picture, place, left] = [element('img'), element('span'), element('span', [], { className: 'note' })];
  const slider = element('input', [], { type: 'range', ariaLabel: unit, oninput: drawPicture });
  let position;

  const send = (draft, then) => (event) => {
    if (event.detail > 1) return;
    const body = { choices: choices.map((choice) => choice ?? MAJORITY), seen, draft };
    call('POST', `/review/${study}/settle`, { body, seconds: SLOW }).then(then).catch(failed);
  };
  const approve = element('button', 'Approve these choices', { className: 'main', onclick: send(false, settled) });
  const toEdit = element('button', 'Edit in the viewer', { onclick: send(true, edit) });

  function drawPicture() {
    const query = { position, section: slider.value, choice: choices[position] ?? NOBODY };
    place.textContent = `${unit} ${slices[slider.value]}`;
    picture.src = `/review/${study}/outlines?${new URLSearchParams(query)}`;
    picture.alt = `Every reader's outline of lesion ${lesions[position].number}, ${place.textContent}`;
  }

  function drawTabs() {
    const tab = ({ number, agreed }, n) => {
      const text = `Lesion ${number}: ${choices[n] === null ? 'to choose' : agreed ? 'agreed' : 'chosen'}`;
      return element('button', text, { onclick: () => showLesion(n), ariaPressed: String(n === position) });
    };
    tabs.replaceChildren(...lesions.map(tab));
    const open = choices.filter((choice) => choice === null).length;
    approve.disabled = open > 0;
    left.textContent = open ? `${open} still to choose. An edit starts from the majority's for those.` : '';
  }

  function option(choice, title, remark, colour) {
    const onchange = () => {
      choices[position] = choice;
      drawTabs();
      drawPicture();
    };
    const radio = element('input', [], {
      type: 'radio',
      name: 'choice',
      checked: choices[position] === choice,
      onchange,
    });
    const swatch = element('span', [], { className: 'swatch' });
    swatch.style.background = colour ?? 'none';
    return element('label', [radio, swatch, element('span', [element('b', title), note(remark)])]);
  }

  function showLesion(n) {
    const { first, last, section, dice, has_majority: hasMajority, marks } = lesions[(position = n)];
    Object.assign(slider, { min: Math.max(0, first - 1), max: Math.min(slices.length - 1, last + 1), value: section });
    options.replaceChildren(
      note(`The least Dice between two readers is ${dice.toFixed(2)}. The chosen outline is filled in red.`),
      ...readers.map(({ name, colour }, reader) => option(reader, name, marked(marks[reader]), colour)),
      option(MAJORITY, 'The majority', hasMajority ? 'what most readers marked' : 'marked nothing here'),
      option(NOBODY, 'No lesion', ''),
    );
    drawTabs();
    drawPicture();
  }

  const buttons = element('div', [approve, toEdit, left], { className: 'bar' });
  if (!lesions.length) return [note('No reader marked a lesion.'), buttons];
  showLesion(Math.max(0, choices.indexOf(null)));
  const view = element('div', [picture, slices.length > 1 && element('div', [place, slider], { className: 'bar' })]);
  return [
    tabs,
    element('div', [view, options], { className: 'sides' }),
    buttons,
    note(`A case needs no reviewer if ${rule}.`),
  ];
}
