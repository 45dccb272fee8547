// Agreement, versions and the training run.
import { chart } from './chart.js';
import { button, element, note, table, when } from './page.js';
import { call } from './server.js';

const mean = (points) => points.reduce((sum, { dice }) => sum + dice, 0) / points.length;

export function agreement([modality, points]) {
  const title = element('h3', modality);
  if (!points.length) return element('div', [title, note('No proposal has been corrected yet.')]);
  const x = (n) => (n + 0.5) / points.length;
  const versions = [...new Set(points.map(({ version }) => version))];
  const ofVersion = (version) => points.filter((point) => point.version === version);
  const picture = chart({
    label: `Agreement on ${modality}`,
    dots: points.map(({ id, dice, version }, n) => [x(n), dice, `${id}: ${dice.toFixed(3)} with v${version}`]),
    lines: [points.map((_, n) => [x(n), mean(points.slice(Math.max(0, n - 9), n + 1))])],
    marks: versions.slice(-8).map((version) => [x(points.indexOf(ofVersion(version)[0]) - 0.5), `v${version}`]),
    ends: [points[0], points.at(-1)].map(({ time }) => when(1000 * time)),
  });
  const means = versions.slice(-4).map((v) => `v${v}: ${mean(ofVersion(v)).toFixed(3)} over ${ofVersion(v).length}`);
  return element('div', [title, picture, note(`Mean Dice of ${means.join('; ')}`)]);
}

export function training({ run, admin }) {
  if (!run) return [];
  if (run.state !== 'RUNNING') return [element('p', `${when(1000 * run.started)}: ${run.outcome}`), ...curve(run)];
  const bar = element('progress', [], { value: run.done });
  const stop = admin && button('Stop', () => call('DELETE', '/train/'));
  return [element('p', [`Training ${run.model}: ${run.doing}`, bar, stop], { className: 'bar' }), ...curve(run)];
}

// Each stretch of one network's training is a line of its own.
function curve({ curve: points }) {
  if (!points.length) return [];
  const starts = points.flatMap(([network], n) => (network === points[n - 1]?.[0] ? [] : [n]));
  const lines = starts.map((first, n) => points.slice(first, starts[n + 1]).map((point) => point.slice(1)));
  const top = Math.max(...points.map((point) => point[2]));
  const marks = starts.map((first) => [points[first][1], points[first][0]]);
  return [chart({ label: 'Training loss', top, lines, marks, ends: ['Training loss: start', 'end'] })];
}

// `explain` shows what a version changed.
export function model({ name, modality, new_labels: fresh, before_live: earlier, versions }, admin, busy, explain) {
  const promote = (version) => call('POST', `/versions/${name}/promote`, { query: { version } });
  const rows = versions
    .toReversed()
    .map(({ number, parent, created, verdict, state }) => [
      `v${number}`,
      state === 'live' ? element('strong', state) : state,
      [verdict, ...(created ? [note(when(1000 * created) + (parent === null ? '' : `, from v${parent}`))] : [])],
      [
        number > 0 && button('Changes', async () => explain({ name, number })),
        admin && state !== 'live' && button('Promote', () => promote(number)),
      ],
    ]);
  const live = versions.find(({ state }) => state === 'live').number;
  const buttons = [
    button('Retrain', () => call('POST', `/train/${name}`), { className: 'main', disabled: busy }),
    button('Overnight', () => call('POST', `/train/${name}`, { body: { overnight: true } }), {
      disabled: busy,
      title: 'A much longer run, for when many labels have come in',
    }),
    button(
      earlier === null ? 'Roll back' : `Roll back to v${earlier}`,
      () => call('POST', `/versions/${name}/roll-back`, { query: { live } }),
      { disabled: earlier === null },
    ),
  ];
  const title = element('h3', `${name} (${modality}), new labels: ${fresh}`);
  const bar = element('div', admin ? buttons : [], { className: 'bar' });
  return element('div', [title, bar, table(['Version', 'State', 'Result', ''], rows)], { id: name });
}
