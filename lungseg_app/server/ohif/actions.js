// Everything that a reader can do, once, for the toolbar, the panel and the hotkeys.
import { NEXT_LESION } from './lesions.js';
import { togglePlaying } from './player.js';
import { ACCEPT_POSSIBLE, NEXT_POSSIBLE } from './possible.js';
import { session } from './session.js';

export const TOOLS = [
  { id: 'AddClick', label: 'Add click', key: 'a', icon: 'icon-add' },
  { id: 'RemoveClick', label: 'Remove click', key: 'd', icon: 'icon-delete' },
  { id: 'CircularBrush', label: 'Brush', key: 'b', icon: 'icon-tool-brush' },
  { id: 'CircularEraser', label: 'Eraser', key: 'e', icon: 'icon-tool-eraser' },
  { id: 'Length', label: 'Ruler', key: 'm', icon: 'tool-length' },
];

export const ACTIONS = {
  undo: { label: 'Undo', key: 'ctrl+z', also: ['command+z'], icon: 'prev-arrow', run: () => session.step(-1) },
  redo: {
    label: 'Redo',
    key: 'ctrl+y',
    also: ['ctrl+shift+z', 'command+shift+z', 'command+y'],
    icon: 'next-arrow',
    run: () => session.step(1),
  },
  segment: { label: 'Segment', key: 'g', run: () => session.segment() },
  submit: { label: 'Submit', key: 's', run: () => session.submit() },
  noLesion: { label: 'No lesion', key: 'x', run: () => session.submitNoLesion() },
  confirm: { label: 'Confirm frame', key: 'c', run: () => session.confirm({ advance: true }) },
  uncheck: { label: 'Uncheck', key: 'u', run: () => session.confirm({ checked: false }) },
  play: { label: 'Play or pause', key: 'space', run: () => session.case?.clip && togglePlaying(session.services) },
  clearRulers: {
    label: 'Clear rulers',
    key: 'backspace',
    run: () => session.services.measurementService.clearMeasurements(),
  },
  nextLesion: NEXT_LESION,
  nextPossible: NEXT_POSSIBLE,
  acceptPossible: ACCEPT_POSSIBLE,
  readings: { label: 'Readings and history', key: 'o', run: () => session.compare() },
  approve: { label: 'Approve', key: 'p', run: () => session.approve() },
  flag: { label: 'Flag', key: 'f', run: () => session.compare(true) },
  skip: { label: 'Skip', key: 'k', run: () => session.next(true) },
  next: { label: 'Next case', key: 'n', run: () => session.next() },
  smaller: { label: 'Smaller brush', key: '[', run: () => session.setBrush(session.brush / 1.3) },
  larger: { label: 'Larger brush', key: ']', run: () => session.setBrush(session.brush * 1.3) },
};
