// What a case costs its reader, by the version that proposed its mask.
import { chart } from './chart.js';
import { element, note } from './page.js';

const MEASURES = [
  ['seconds', 'Seconds a case, median', 1, 0],
  ['clicks', 'Clicks a case, mean', 1, 1],
  ['unchanged', 'Accepted unchanged, %', 100, 0],
];
const SHOWN = 8;

function plot(modality, versions, [key, title, scale, digits]) {
  const points = versions.flatMap(({ version, cases, [key]: figure }, n) => {
    if (!figure) return [];
    const [value, low, high] = [figure.value, figure.low, figure.high].map((each) => each && each * scale);
    const interval = low === null ? '' : ` (${low.toFixed(digits)} to ${high.toFixed(digits)})`;
    const words = `v${version}: ${value.toFixed(digits)}${interval} over ${cases}`;
    return [{ x: (n + 0.5) / versions.length, value, low, high, words }];
  });
  if (!points.length) return element('div', [note(title), note('Not recorded.')]);
  // A wide interval is cut off, so that it does not flatten the rest.
  const most = Math.max(...points.map(({ value }) => value));
  const reach = Math.min(2 * most, Math.max(most, ...points.map(({ high }) => high)));
  const top = key === 'unchanged' ? 100 : 4 * Math.ceil(Math.max(1, reach) / 4);
  const picture = chart({
    label: `${title}, on ${modality}`,
    width: 360,
    top,
    digits: 0,
    lines: [points.map(({ x, value }) => [x, value])],
    dots: points.map(({ x, value, words }) => [x, value, words]),
    whiskers: points.filter(({ low }) => low !== null).map(({ x, low, high }) => [x, low, Math.min(high, top)]),
    ticks: versions.map(({ version }, n) => [(n + 0.5) / versions.length, `v${version}`]),
  });
  const latest = points.slice(-2).map(({ words }) => words);
  return element('div', [note(title), picture, note(latest.join('; '))]);
}

export function effort(byModality) {
  const known = Object.entries(byModality).filter(([, versions]) => versions.length);
  if (!known.length) return note('No proposal has been submitted yet.');
  return known.flatMap(([modality, versions]) => {
    const plots = MEASURES.map((measure) => plot(modality, versions.slice(-SHOWN), measure));
    return [element('h3', modality), element('div', plots, { className: 'three' })];
  });
}
