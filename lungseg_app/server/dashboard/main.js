// The dashboard asks the server for its state every two seconds.
import { inViewer, showCases, turnPage } from './cases.js';
import { changesOf } from './changes.js';
import { effort } from './effort.js';
import { agreement, model, training } from './models.js';
import { $, acting, element, note, say, show, table } from './page.js';
import { SILENT, SLOW, call } from './server.js';
import { showStudy } from './study.js';

let savedAfter, newest;

async function explain(version) {
  $('#changes').replaceChildren(...(await changesOf(version)));
  $('#changes').hidden = false;
}

const explainAndShow = (version) => explain(version).then(() => $('#changes').scrollIntoView({ block: 'nearest' }));

// Each new version is explained unasked.
async function explainNewest(models) {
  const latest = models.map(({ name, versions }) => ({ ...versions.at(-1), name })).filter(({ number }) => number);
  const [last] = latest.sort((a, b) => b.created - a.created);
  if (last && last.created !== newest) await explain(last);
  newest = last?.created;
}

function progress(rows) {
  const cells = ({ modality, cases, submitted, approved, disputed, flagged, ready }) => [
    modality,
    [element('progress', [], { value: submitted, max: cases || 1 }), ` ${submitted} of ${cases}`],
    ...[approved, disputed, flagged].map(String),
    `${ready} of ${cases - submitted}`,
  ];
  return table(['Modality', 'Labelled', 'Approved', 'Disputed', 'Flagged', 'Proposals ready'], rows.map(cells));
}

function annotators(rows) {
  const cells = rows.map(({ name, CT, ultrasound }) => [name, String(CT), String(ultrasound)]);
  return rows.length ? table(['Name', 'CT', 'Ultrasound'], cells) : note('Nothing has been submitted.');
}

async function refresh() {
  const state = await call('GET', '/dashboard/summary');
  const [admin, busy] = [state.role === 'admin', state.training?.state === 'RUNNING'];
  if ($('#message').textContent === SILENT) say('');
  $('#name').textContent = state.name;
  $('#user').textContent = `${state.user}, ${state.role}`;
  show('#agreement', state.agreement, (series) => Object.entries(series).map(agreement));
  show('#effort', state.effort, effort);
  show('#progress', state.progress, progress);
  show('#annotators', state.annotators, annotators);
  showStudy(state.study, state.role);
  show('#training', { run: state.training, admin }, training);
  const models = state.models.toReversed();
  show('#models', [models, admin, busy], () => models.map((each) => model(each, admin, busy, explainAndShow)));
  show('#problems', state.problems ?? [], (lines) => lines.slice(0, 500).map((line) => element('li', line)));
  $('#unusable').hidden = !state.problems?.length;
  $('#automatic').hidden = !admin;
  if (savedAfter !== state.automatic) $('#after').value = savedAfter = state.automatic;
  await showCases();
  await explainNewest(state.models);
}

async function open(review) {
  const modality = $('#modality').value;
  const query = { review, ...(modality && { modality }) };
  const { study, message } = await call('POST', '/dashboard/next', { query, seconds: SLOW });
  if (study) window.location.href = inViewer(study, review ? { review } : {});
  else say(message);
}

// The viewer's Next case keeps to the same modality.
$('#modality').value = window.localStorage.lungsegModality ?? '';
$('#modality').onchange = () => (window.localStorage.lungsegModality = $('#modality').value);
$('#next').onclick = acting(() => open(false));
$('#review').onclick = acting(() => open(true));
$('#automatic').onsubmit = acting(async () => {
  const { after } = await call('PUT', '/train/automatic', { query: { after: $('#after').value } });
  say(after ? `A model is now retrained after ${after} new labels.` : 'Automatic retraining is off.');
});
$('#search').oninput = acting(async () => turnPage(0));
$('#earlier').onclick = acting(async () => turnPage(-1));
$('#later').onclick = acting(async () => turnPage(1));

const look = () => refresh().catch((error) => say(error.message));
window.addEventListener('stale', look);
for (;;) {
  if (!document.hidden) await look();
  await new Promise((wake) => setTimeout(wake, 2000));
}
