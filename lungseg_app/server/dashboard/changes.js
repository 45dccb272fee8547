// What a version changed: in words, and on the cases that gained and lost most.
import { inViewer } from './cases.js';
import { element, note } from './page.js';
import { call } from './server.js';

const signed = (value) => (value < 0 ? '−' : '+') + Math.abs(value).toFixed(3);
const cases = (count) => `${count} case${count === 1 ? '' : 's'}`;

function inWords(number, { against, objection, before, after, gain, cases: count, held_out, own_patients }) {
  const headline = objection
    ? `v${number} was not promoted over v${against}: ${objection}.`
    : `v${number} does better than v${against}.`;
  const sureness =
    gain.low === null
      ? 'One patient cannot show whether this is chance.'
      : `With ${100 * gain.level} % confidence, the true change lies ` +
        `between ${signed(gain.low)} and ${signed(gain.high)}` +
        (gain.low > 0 || gain.high < 0 ? ', so it is unlikely to be chance.' : ', so it may be chance.');
  const crossed = count - held_out;
  return [
    element('p', element('strong', headline)),
    element(
      'p',
      `The overlap of its proposals with the readers' labels (Dice, where 1 is perfect) went from ` +
        `${before.dice.toFixed(3)} to ${after.dice.toFixed(3)}. ${sureness} ` +
        `Missed lesions and false marks went from ${before.errors} to ${after.errors}.`,
    ),
    note(
      `Compared on ${cases(count)}: ${held_out} held out from training` +
        (crossed ? `, and ${crossed} scored by an early copy of v${number} that had not learnt them.` : '.') +
        (own_patients ? ' They are of a patient or phantom that it also trained on, so others may gain less.' : ''),
    ),
  ];
}

function column(title, path, changes) {
  const figures = changes.map(({ id, study, before, after }) => {
    const src = `${path}/picture?${new URLSearchParams({ image: id })}`;
    const words = [`Before: Dice ${before.toFixed(2)}`, `After: Dice ${after.toFixed(2)}`, "Reader's label"];
    return element('figure', [
      element('a', id, { href: inViewer(study) }),
      element('img', [], { src, alt: `${id}: before, after, and the reader's label` }),
      element('figcaption', words.map(note)),
    ]);
  });
  return element('div', [element('h3', title), ...(figures.length ? figures : [note('None.')])]);
}

export async function changesOf({ name, number }) {
  const path = `/versions/${name}/${number}`;
  const { scores, changes } = await call('GET', `${path}/changes`);
  const title = element('h2', `What ${name} v${number} changed`);
  if (!scores) return [title, note('It was not compared case by case with another version.')];
  const improved = changes.filter(({ before, after }) => after > before);
  const harmed = changes.filter(({ before, after }) => after < before).toReversed();
  const columns = [column('Most improved', path, improved), column('Most harmed', path, harmed)];
  return [title, ...inWords(number, scores), element('div', columns, { className: 'pair' })];
}
