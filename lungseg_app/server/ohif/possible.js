// Possible lesions: the model's near misses. They are in no mask until the reader accepts one.
import { missingLesions } from './earlier.js';
import { HEADING, button, element, row, shownIf } from './elements.js';
import { same } from './runs.js';
import { session } from './session.js';

const RING = 'lungseg-ring';
// Wide enough to leave the lesion's border in plain view.
const ringRadius = ({ diameter }) => diameter / 2 + 5;
const shown = () => session.state.possible.find(({ at }) => same(at, session.focus));

export const NEXT_POSSIBLE = {
  label: 'Show next',
  key: 'j',
  run() {
    const { possible } = session.state;
    if (possible.length) session.jumpTo(possible[(possible.indexOf(shown()) + 1) % possible.length].at);
  },
};

export const ACCEPT_POSSIBLE = {
  label: 'Accept',
  key: 'y',
  run() {
    if (shown() && document.querySelector(`.${RING}`)) session.click(shown().at, true);
    else session.notify('No possible lesion is in view. Press J to see one.', 'info');
  },
};

function drawRing(viewport, lesion) {
  const { focalPoint, viewPlaneNormal, viewUp } = viewport.getCamera();
  const centre = session.labelmap.worldOf(lesion.at);
  const depth = centre.reduce((sum, value, axis) => sum + (value - focalPoint[axis]) * viewPlaneNormal[axis], 0);
  if (Math.abs(depth) > Math.max(lesion.diameter / 2, 1)) return;
  const [x, y] = viewport.worldToCanvas(centre);
  const [, top] = viewport.worldToCanvas(centre.map((value, axis) => value + ringRadius(lesion) * viewUp[axis]));
  const [ring, radius] = [element('div', RING), Math.abs(y - top)];
  ring.style.cssText = `position: absolute; left: ${x - radius}px; top: ${y - radius}px; width: ${2 * radius}px;
    height: ${2 * radius}px; border: 2px dashed #50beff; border-radius: 50%; pointer-events: none`;
  viewport.getCanvas().parentElement.append(ring);
}

function drawRings() {
  document.querySelectorAll(`.${RING}`).forEach((ring) => ring.remove());
  const lesion = session.labelmap && (shown() ?? missingLesions().find(({ at }) => at && same(at, session.focus)));
  if (lesion) session.labelmap.viewports().forEach((viewport) => drawRing(viewport, lesion));
}

function possibleRow(lesion) {
  const cells = [
    element('span', 'flex-1 text-left', `about ${lesion.diameter.toFixed(0)} mm`),
    element('span', 'text-aqua-pale', `slice ${lesion.slice}, ${Math.round(100 * lesion.confidence)} %`),
  ];
  const show = { title: 'Show this possible lesion', onclick: () => session.jumpTo(lesion.at) };
  const colour = lesion === shown() ? 'bg-customblue-30' : 'bg-primary-dark hover:bg-secondary-dark';
  return element('li', `${colour} mt-px flex`, element('button', 'flex flex-1 px-2 py-2', cells, show));
}

export function createPossibleLesions() {
  const list = element('ul', '', [], { id: 'lungseg-possible' });
  const section = element('div', '', [
    element('div', HEADING, 'Possible lesions, not in the mask'),
    list,
    row(button(NEXT_POSSIBLE), button(ACCEPT_POSSIBLE)),
  ]);
  function update() {
    shownIf(section, session.state.possible.length);
    list.replaceChildren(...session.state.possible.map(possibleRow));
    drawRings();
  }
  session.addEventListener('change', update);
  document.addEventListener(cornerstone.Enums.Events.IMAGE_RENDERED, drawRings, true);
  update();
  return section;
}
