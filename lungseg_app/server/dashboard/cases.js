// The cases with their thumbnails.
import { $, button, element, note, show } from './page.js';
import { showReadings } from './review.js';
import { call } from './server.js';

const PAGE = 18;
let offset = 0;

export const inViewer = (study, more = {}) =>
  `/ohif/lung?${new URLSearchParams({ StudyInstanceUIDs: study, ...more })}`;

export function readingsOf(study) {
  const edit = (number) => (window.location.href = inViewer(study, { revision: number }));
  return showReadings(study, { edit, decided: () => window.dispatchEvent(new Event('stale')) });
}

export function turnPage(by) {
  offset = by ? Math.max(0, offset + by * PAGE) : 0;
}

export async function showCases() {
  const query = { search: $('#search').value, offset, limit: PAGE };
  const { total, cases, offset: first } = await call('GET', '/dashboard/cases', { query });
  if (query.search !== $('#search').value || query.offset !== offset) return;
  offset = first;
  $('#count').textContent = total ? `${offset + 1} to ${offset + cases.length} of ${total}` : 'No case';
  $('#earlier').disabled = offset === 0;
  $('#later').disabled = offset + PAGE >= total;
  show('#cases', cases, () => cases.map(card));
}

function card({ id, modality, state, described, study, fetched, revision }) {
  const src = `/dashboard/thumbnail?${new URLSearchParams({ image: id, revision })}`;
  const picture = element('img', [], fetched ? { src, alt: '', loading: 'lazy' } : { alt: 'Still in the PACS' });
  const link = element('a', [picture, id], { href: inViewer(study), title: id });
  const history = button(state === 'disputed' ? 'Compare' : 'History', () => readingsOf(study));
  const report = element('a', 'Report', { href: `/report?${new URLSearchParams({ image: id })}` });
  const more = element('div', [history, report], { className: 'bar' });
  return element('li', [link, note(`${modality}, ${described}`), more], { className: state });
}
