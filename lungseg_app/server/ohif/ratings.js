// What the reader says of the chosen lesion. Its fields stay in place, so that typing never loses the focus.
import { element, field, shownIf } from './elements.js';
import { session } from './session.js';

const MAX_TEXT = 2000;
const titled = (name) => name[0].toUpperCase() + name.slice(1).replaceAll('_', ' ');
const recordOf = (lesion) => session.state.records.find(({ number }) => number === lesion?.number);

// `value` gives the new one from the old, so that quick key presses each count.
function rate({ name, values }, value) {
  const { number } = session.chosen;
  const change = (record) => {
    if (record.number !== number) return record;
    const attributes = { ...record.attributes, [name]: value(record.attributes[name] ?? '') };
    return { ...record, attributes: Object.fromEntries(Object.entries(attributes).filter(([, text]) => text)) };
  };
  session.changeRecords(change, values.length ? undefined : `${number} ${name}`);
}

function control(attribute) {
  if (!attribute.values.length) {
    const input = element('input', '', [], { type: 'text', maxLength: MAX_TEXT });
    input.oninput = () => {
      const text = input.value.trim();
      rate(attribute, () => text);
    };
    input.onkeydown = ({ key }) => void (['Enter', 'Escape'].includes(key) && input.blur());
    return input;
  }
  const options = ['', ...attribute.values].map((value) => element('option', '', value, { value }));
  const select = element('select', '', options);
  select.onchange = () => {
    const { value } = select;
    select.blur();
    rate(attribute, () => value);
  };
  return select;
}

export function createRatings() {
  const whole = element('div', 'pb-1', [], { id: 'lungseg-ratings' });
  let [attributes, controls] = [[], []];

  // Shift and a digit give an attribute its next value, or go to its text. The digits alone are OHIF's window presets.
  window.addEventListener(
    'keydown',
    (event) => {
      const position = Number(event.code.match(/^Digit(\d)$/)?.[1]) - 1;
      const isTyping = event.target.closest?.('input, textarea, dialog');
      if (!event.shiftKey || isTyping || !attributes[position] || !recordOf(session.chosen)) return;
      event.preventDefault();
      event.stopPropagation();
      const { values } = attributes[position];
      if (values.length) rate(attributes[position], (old) => values[values.indexOf(old) + 1] ?? '');
      else controls[position].focus();
      controls[position].scrollIntoView({ block: 'nearest' });
    },
    true,
  );

  let shown;
  function update() {
    if (session.case && attributes !== session.case.attributes) {
      ({ attributes } = session.case);
      controls = attributes.map(control);
      whole.replaceChildren(...attributes.map(({ name }, n) => field(titled(name), controls[n], `⇧${n + 1}`)));
    }
    const record = recordOf(session.chosen);
    shownIf(whole, record);
    controls.forEach((node, n) => {
      if (record?.number !== shown) node.blur();
      if (node !== document.activeElement) node.value = record?.attributes[attributes[n].name] ?? '';
    });
    shown = record?.number;
  }
  session.addEventListener('change', update);
  update();
  return whole;
}
