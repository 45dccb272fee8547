// Two of a case's masks side by side, on the same slice or frame.
import { element, note } from './page.js';
import { call } from './server.js';

export const pictureOf = (study, query) => `/review/${study}/picture?${new URLSearchParams(query)}`;

// `masks` are those that can be shown, each with its revision, title and any checked frames. `under` gives its buttons.
export function comparison({ study, clip, masks, first, under, failed }) {
  const unit = clip ? 'Frame' : 'Slice';
  const slider = element('input', [], { type: 'range', min: 0, max: 0, value: 0, ariaLabel: unit });
  const [place, closeUp] = [element('span'), element('input', [], { type: 'checkbox', checked: true })];
  const next = element('button', 'Next difference');
  let [numbers, differing] = [[], []];

  const sides = first.map((revision, n) => {
    const options = masks.map((mask) => element('option', mask.title, { value: mask.revision }));
    const choice = element('select', options, { ariaLabel: n ? 'On the right' : 'On the left', onchange: load });
    choice.value = revision;
    return { choice, image: element('img'), remark: note(''), buttons: element('div', [], { className: 'bar' }) };
  });
  const shown = () => sides.map(({ choice }) => masks.find((mask) => String(mask.revision) === choice.value));

  function draw() {
    const section = Number(slider.value);
    const around = closeUp.checked ? shown().map(({ revision }) => ['around', revision]) : [];
    place.textContent = `${unit} ${numbers[section]}`;
    shown().forEach(({ revision, title, checked }, n) => {
      const src = pictureOf(study, [['revision', revision], ['section', section], ...around]);
      Object.assign(sides[n].image, { src, alt: `${title}, ${place.textContent}` });
      sides[n].remark.textContent = checked ? `This frame was ${checked.includes(section) ? '' : 'not '}checked.` : '';
    });
  }

  async function load() {
    shown().forEach((mask, n) => sides[n].buttons.replaceChildren(...under(mask)));
    const query = shown().map(({ revision }) => ['revision', revision]);
    const found = await call('GET', `/review/${study}/differences`, { query }).catch(failed);
    if (!found) return;
    ({ numbers, differing } = found);
    const counts = differing.some(Boolean) ? differing : found.marked;
    slider.max = numbers.length - 1;
    slider.value = counts.some(Boolean) ? counts.indexOf(Math.max(...counts)) : numbers.length >> 1;
    next.disabled = !differing.some(Boolean);
    for (const control of [slider, next, place]) control.style.display = numbers.length > 1 ? '' : 'none';
    draw();
  }

  slider.oninput = closeUp.onchange = draw;
  next.onclick = () => {
    const later = differing.findIndex((count, section) => count && section > slider.value);
    slider.value = later < 0 ? differing.findIndex(Boolean) : later;
    draw();
  };
  load();
  const columns = sides.map((side) => element('div', Object.values(side)));
  const controls = [place, slider, next, element('label', [closeUp, ' Close-up'])];
  return [element('div', controls, { className: 'bar' }), element('div', columns, { className: 'sides' })];
}
