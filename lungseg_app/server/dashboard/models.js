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

function curve({ curve: points }) {
  if (!points.length) return [];
  const networks = [...new Set(points.map(([network]) => network))];
  const lines = networks.map((name) => points.filter(([network]) => network === name).map((point) => point.slice(1)));
  const top = Math.max(...points.map((point) => point[2]));
  const marks = networks.map((name, n) => [lines[n][0][0], `${name} loss`]);
  return [chart({ label: 'Training loss', top, lines, marks, ends: ['start', 'end'] })];
}

export function model({ name, modality, new_labels: fresh, versions }, admin, busy) {
  const rows = versions
    .toReversed()
    .map(({ number, parent, created, verdict, state }) => [
      `v${number}`,
      state === 'live' ? element('strong', state) : state,
      [verdict, ...(created ? [note(when(1000 * created) + (parent === null ? '' : `, from v${parent}`))] : [])],
      admin &&
        state !== 'live' &&
        button('Promote', () => call('POST', `/versions/${name}/promote`, { query: { version: number } })),
    ]);
  const buttons = [
    button('Retrain', () => call('POST', `/train/${name}`), { className: 'main', disabled: busy }),
    button('Roll back', () => call('POST', `/versions/${name}/roll-back`), { disabled: versions[0].state === 'live' }),
  ];
  const title = element('h3', `${name} (${modality}), new labels: ${fresh}`);
  const bar = element('div', [title, ...(admin ? buttons : [])], { className: 'bar' });
  return element('div', [bar, table(['Version', 'State', 'Result', ''], rows)], { id: name });
}
