// The cases with their thumbnails, and a case's label history.
import { $, button, call, element, note, show, table, when } from './page.js';

const PAGE = 18;
let offset = 0;

export const inViewer = (study) => `/ohif/lung?${new URLSearchParams({ StudyInstanceUIDs: study })}`;

export function turnPage(by) {
  offset = by ? offset + by * PAGE : 0;
}

export async function showCases(mayRestore) {
  const search = $('#search').value;
  const { total, cases } = await call('GET', '/dashboard/cases', { search, offset, limit: PAGE });
  if (search !== $('#search').value) return;
  $('#count').textContent = total ? `${offset + 1} to ${offset + cases.length} of ${total}` : 'No case';
  $('#earlier').disabled = offset === 0;
  $('#later').disabled = offset + PAGE >= total;
  show('#cases', cases, () => cases.map((each) => card(each, mayRestore)));
}

function card({ id, modality, state, author, study, fetched, revision }, mayRestore) {
  const src = `/dashboard/thumbnail?${new URLSearchParams({ image: id, revision })}`;
  const picture = element('img', [], fetched ? { src, alt: '', loading: 'lazy' } : { alt: 'Still in the PACS' });
  const link = element('a', [picture, id], { href: inViewer(study), title: id });
  const facts = note(`${modality}, ${state}${author && ` by ${author}`}`);
  const report = element('a', 'Report', { href: `/report?${new URLSearchParams({ image: id })}` });
  const more = element('div', [button('History', () => history(id, mayRestore)), report], { className: 'bar' });
  return element('li', [link, facts, more]);
}

async function history(label, mayRestore) {
  const { revisions, agreement } = await call('GET', '/datastore/label/history', { label });
  const restore = (revision) => async () => {
    await call('POST', '/datastore/label/restore', { label, revision });
    await history(label, mayRestore);
  };
  const rows = revisions
    .toReversed()
    .map(({ revision, time, author, tag, state }) => [
      ...[String(revision), when(time), author, tag, state],
      mayRestore && state === 'earlier' && button('Restore', restore(revision)),
    ]);
  $('#history h2').textContent = label;
  $('#history > div').replaceChildren(
    rows.length ? table(['Revision', 'Time', 'Author', 'Tag', 'State', ''], rows) : note('Nothing has been submitted.'),
    ...agreement.map(({ readers, dice }) => note(`${readers.join(' and ')} agree at Dice ${dice.toFixed(3)}`)),
  );
  if (!$('#history').open) $('#history').showModal();
}
