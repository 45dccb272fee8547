// The lesion list. The chosen lesion's row holds fields, and so stays in the page while the others are drawn anew.
import { createPairing, earlierOf, earlierPicture } from './earlier.js';
import { element } from './elements.js';
import { createRatings } from './ratings.js';
import { session } from './session.js';

const ROW = 'bg-primary-dark hover:bg-secondary-dark mt-px';

export const NEXT_LESION = {
  label: 'Next lesion',
  key: 'q',
  run() {
    const { lesions } = session.state;
    if (!lesions?.length) return;
    session.jumpTo(lesions[(lesions.indexOf(session.chosen) + 1) % lesions.length].at);
    document.querySelector('#lungseg-ratings')?.scrollIntoView({ block: 'nearest' });
  },
};

function summary(lesion) {
  const sureness = lesion.confidence === null ? '' : `${Math.round(100 * lesion.confidence)} %`;
  const size = `${lesion.diameter.toFixed(lesion.unit === 'mm' ? 1 : 0)} ${lesion.unit}`;
  const place = session.labelmap.count > 1 && `${session.case.clip ? 'frame' : 'slice'} ${lesion.slice}`;
  const kind = lesion.rated_texture ?? lesion.texture ?? lesion.rated_shape ?? lesion.shape;
  const cells = [
    element('span', 'text-aqua-pale w-6 text-left', String(lesion.number)),
    element('span', 'flex-1 text-left', [size, kind].filter(Boolean).join(', ')),
    element('span', 'text-aqua-pale', [place, sureness].filter(Boolean).join(', ')),
  ];
  const show = { title: `Show lesion ${lesion.number}`, onclick: () => session.jumpTo(lesion.at) };
  // The second click of a double one would land on the row that has moved up.
  const remove = {
    title: `Delete lesion ${lesion.number}`,
    onclick: (event) => event.detail > 1 || session.remove(lesion),
  };
  const line = element('div', 'flex', [
    element('button', 'flex flex-1 px-2 py-2', cells, show),
    element('button', 'text-primary-active px-3', '✕', remove),
  ]);
  const earlier = lesion !== session.chosen && earlierOf(lesion);
  const change = [...(earlier ? [earlierPicture(earlier, 48)] : []), lesion.change];
  return lesion.change ? [line, element('div', 'flex items-center gap-2 px-2 pb-1 text-[12px]', change)] : [line];
}

const figure = ([heading, value]) =>
  element('div', 'flex justify-between px-2 text-[12px]', [
    element('span', 'text-aqua-pale', heading),
    element('span', '', value),
  ]);

function placeholder() {
  const { state, labelmap, awaited, failure, outOfDate } = session;
  const unmeasured = outOfDate ? 'Out of date: the server does not answer. Trying again…' : 'Measuring…';
  const empty = !labelmap || awaited ? '' : failure ? 'No proposal' : 'None marked';
  return element('li', 'px-2 py-2', state.lesions ? empty : unmeasured);
}

export function createLesions() {
  const list = element('ul', '', [], { id: 'lungseg-lesions' });
  const [head, figures] = [element('div', ''), element('div', '')];
  const chosenRow = element('li', ROW, [head, createPairing(), createRatings(), figures]);
  const rows = (lesions) => lesions.map((lesion) => element('li', ROW, summary(lesion)));
  function update() {
    const { chosen, labelmap, state } = session;
    if (!labelmap || !chosen) return list.replaceChildren(placeholder());
    [...list.children].forEach((row) => row === chosenRow || row.remove());
    if (!chosenRow.parentNode) list.append(chosenRow);
    head.replaceChildren(...summary(chosen));
    figures.replaceChildren(...chosen.described.map(figure));
    const position = state.lesions.indexOf(chosen);
    chosenRow.before(...rows(state.lesions.slice(0, position)));
    chosenRow.after(...rows(state.lesions.slice(position + 1)));
  }
  session.addEventListener('change', update);
  update();
  return list;
}
