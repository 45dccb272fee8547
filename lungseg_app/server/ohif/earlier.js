// Follow-up: each lesion's picture from the scan before, its pairing, and the earlier lesions that are missing.
import { HEADING, element, field, shownIf } from './elements.js';
import { same } from './runs.js';
import { session } from './session.js';

const NEW = 'new';
export const earlierOf = (lesion) => session.state.baseline?.lesions.find(({ number }) => number === lesion?.number);

// Each is kept, so that it neither flickers nor is fetched again at every edit.
const pictures = new Map();

export function earlierPicture({ number, date, centre }, side, place) {
  const key = [session.study, number, centre, place].join();
  if (!pictures.has(key)) {
    const src = `/viewer/${session.study}/earlier?lesion=${number}`;
    const picture = element('img', '', [], { src, alt: `Lesion ${number} on ${date}`, loading: 'lazy' });
    picture.style.cssText = `width: ${side}px; height: ${side}px; flex: none; object-fit: contain; background: black`;
    pictures.set(key, picture);
  }
  return pictures.get(key);
}

// No other lesion can then be that earlier one.
function pair({ number }, earlier) {
  const pairing = earlier ? [earlier.case, earlier.centre] : [session.state.baseline.case, null];
  const isTaken = (other) => earlier && other?.[0] === earlier.case && same(other[1] ?? [], earlier.centre);
  session.changeRecords((record) => ({
    ...record,
    pairing: record.number === number ? pairing : isTaken(record.pairing) ? null : record.pairing,
  }));
}

export function createPairing() {
  const [picture, select] = [
    element('div', 'text-aqua-pale flex items-center gap-2 px-2 text-[12px]'),
    element('select', ''),
  ];
  const whole = element('div', 'pb-1', [picture, field('Earlier lesion', select)], { id: 'lungseg-pairing' });
  select.onchange = () => {
    const earlier = earlierOf({ number: Number(select.value) });
    select.blur();
    pair(session.chosen, earlier);
  };
  function update() {
    const [{ baseline }, earlier] = [session.state, earlierOf(session.chosen)];
    shownIf(whole, baseline?.lesions.length);
    picture.replaceChildren(...(earlier ? [earlierPicture(earlier, 140, 'chosen'), earlier.date] : []));
    if (!baseline || select === document.activeElement) return;
    const option = ({ number, diameter }) =>
      element('option', '', `${number}: was ${diameter.toFixed(1)} mm`, { value: number });
    select.replaceChildren(element('option', '', 'None: it is new', { value: NEW }), ...baseline.lesions.map(option));
    select.value = earlier?.number ?? NEW;
  }
  session.addEventListener('change', update);
  update();
  return whole;
}

function missingRow(earlier) {
  const { number, diameter, missing, at } = earlier;
  const text = element('span', 'flex-1 text-left', `${number}: was ${diameter.toFixed(1)} mm, ${missing}`);
  const show = { title: `Show where lesion ${number} was`, disabled: !at, onclick: () => session.jumpTo(at) };
  const row = element('button', 'flex flex-1 items-center gap-2 px-2 py-1', [earlierPicture(earlier, 48), text], show);
  return element('li', 'bg-primary-dark hover:bg-secondary-dark mt-px flex', row);
}

export const missingLesions = () => session.state.baseline?.lesions.filter(({ missing }) => missing) ?? [];

// Such as "Since 2025-06-30: growth 1, new 2." It stands at the top, since a long list hides its end.
export function changesText() {
  const { baseline, lesions } = session.state;
  if (!baseline || baseline.problem || !lesions) return '';
  const words = [
    ...lesions.map(({ change }) => change.split(' (')[0]),
    ...missingLesions().map(({ missing }) => missing),
  ];
  const counts = [...new Set(words)].map((word) => `${word} ${words.filter((each) => each === word).length}`);
  return `Since ${baseline.date}: ${counts.join(', ') || 'no lesion'}.`;
}

export function createMissingLesions() {
  const list = element('ul', '', [], { id: 'lungseg-missing' });
  const section = element('div', '', [element('div', HEADING, 'Earlier lesions, not in the mask'), list]);
  function update() {
    shownIf(section, missingLesions().length);
    list.replaceChildren(...missingLesions().map(missingRow));
  }
  session.addEventListener('change', update);
  update();
  return section;
}
