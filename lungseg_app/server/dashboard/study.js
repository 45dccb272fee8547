// The reader study: how far it has got, what waits for a reviewer, and an admin's settings.
import { readingsOf } from './cases.js';
import { $, acting, button, element, note, say, show, table } from './page.js';
import { SLOW, call } from './server.js';

const configure = (body) => call('PUT', '/study', { body, seconds: SLOW });
let saved;

function readers({ progress, states }) {
  const row = ({ reader, read, waiting }) => [
    reader,
    [element('progress', [], { value: read, max: read + waiting || 1 }), ` ${read}`],
    String(waiting),
  ];
  const counts = Object.entries(states).map(([state, count]) => `${count} ${state}`);
  return element('div', [
    table(['Reader', 'Read blind', 'Waiting'], progress.map(row)),
    note(`Cases: ${counts.join(', ')}.`),
  ]);
}

function disputes({ disputes: worst }, reviewer) {
  const row = ({ id, study, dice, lesions }) => [
    id,
    String(lesions),
    dice.toFixed(2),
    button(reviewer ? 'Settle' : 'Compare', () => readingsOf(study)),
  ];
  const header = ['Disputed, worst first', 'Lesions that differ', 'Least Dice', ''];
  return element('div', worst.length ? table(header, worst.map(row)) : note('No case waits for a reviewer.'));
}

function results(reviewer) {
  const pages = [
    reviewer && ['/agreement', 'Agreement between readers'],
    ['/follow-up', 'Follow-up'],
    reviewer && ['/phantoms', 'Phantom studies'],
    ['/report', 'Report of all cases'],
  ];
  return pages.filter(Boolean).map(([href, text]) => element('a', text, { href }));
}

function actions({ locked, outside }) {
  const reread = async () => {
    const question = `Withdraw the ${outside} labels from before the study, so that those cases are read blind?`;
    if (window.confirm(question)) await configure({ reread: true });
  };
  return [
    button(locked ? 'Unlock the study' : 'Lock the study', () => configure({ locked: !locked }), { type: 'button' }),
    ...(outside && !locked ? [button('Read earlier cases again', reread, { type: 'button' })] : []),
  ];
}

function attributes(all) {
  const rows = all.map(({ modality, name, values }) => [modality, name, values.join(', ') || 'any text']);
  return table(['Modality', 'Attribute', 'Values'], rows);
}

export function showStudy(study, role) {
  const reviewer = role !== 'annotator';
  const hasReaders = study.readers > 1 || study.progress.some(({ read }) => read);
  show('#study-remarks', study.remarks, (lines) => element('p', lines.join(' ')));
  show('#study-progress', [study, reviewer], () => (hasReaders ? [readers(study), disputes(study, reviewer)] : []));
  show('#study-results', reviewer, results);
  show('#study-actions', { locked: study.locked, outside: study.outside }, actions);
  show('#study-attributes', study.attributes, attributes);
  $('#study-settings').hidden = role !== 'admin';
  const settings = [study.readers, study.min_dice, study.without_model];
  if (String(settings) !== saved) [$('#readers').value, $('#min-dice').value, $('#without-model').checked] = settings;
  saved = String(settings);
}

$('#study-form').onsubmit = acting(async () => {
  const [count, dice] = [$('#readers'), $('#min-dice')].map(({ valueAsNumber }) => valueAsNumber);
  await configure({ readers: count, min_dice: dice, without_model: $('#without-model').checked });
  say('The study is saved.');
});
$('#attribute-table').onchange = acting(async () => {
  const body = new FormData();
  body.append('file', $('#attribute-table').files[0]);
  $('#attribute-table').value = '';
  await call('PUT', '/study/attributes', { body, seconds: SLOW });
  say('Readers now give these attributes.');
});
$('#default-attributes').onclick = acting(() => call('PUT', '/study/attributes', { seconds: SLOW }));
