// What OHIF registers for the mode: its commands and its panel.
import { ACTIONS } from './actions.js';
import { createPanel } from './panel.js';

let panel;
const mount = (node) => node?.append((panel ??= createPanel()));

// OHIF's build does not expose React. An element is plain data, and this one only gives the panel a place.
const Panel = () => ({
  $$typeof: Symbol.for('react.element'),
  type: 'div',
  key: null,
  ref: mount,
  props: { className: 'h-full overflow-hidden' },
});

export default {
  id: 'lungseg',
  getPanelModule: () => [
    { name: 'lesions', iconName: 'tab-segmentation', iconLabel: 'Lesions', label: 'Lung lesions', component: Panel },
  ],
  getCommandsModule: () => ({
    defaultContext: 'CORNERSTONE',
    definitions: Object.fromEntries(
      Object.entries(ACTIONS).map(([name, { run }]) => [`lungseg.${name}`, { commandFn: run }]),
    ),
  }),
};
