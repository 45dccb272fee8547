// Everything that a reader can do, once, for the toolbar, the panel and the hotkeys.
import { session } from './session.js';

export const TOOLS = [
  { id: 'AddClick', label: 'Add click', key: 'a', icon: 'icon-add' },
  { id: 'RemoveClick', label: 'Remove click', key: 'd', icon: 'icon-delete' },
  { id: 'CircularBrush', label: 'Brush', key: 'b', icon: 'icon-tool-brush' },
  { id: 'CircularEraser', label: 'Eraser', key: 'e', icon: 'icon-tool-eraser' },
];

export const ACTIONS = {
  undo: { label: 'Undo', key: 'ctrl+z', icon: 'prev-arrow', run: () => session.step(-1) },
  redo: { label: 'Redo', key: 'ctrl+y', icon: 'next-arrow', run: () => session.step(1) },
  segment: { label: 'Segment', key: 'g', run: () => session.segment() },
  submit: { label: 'Submit', key: 's', run: () => session.submit() },
  noLesion: { label: 'No lesion', key: 'x', run: () => session.submit(true) },
  skip: { label: 'Skip', key: 'k', run: () => session.next(true) },
  next: { label: 'Next case', key: 'n', run: () => session.next() },
  smaller: { label: 'Smaller brush', key: '[', run: () => session.setBrush(session.brush / 1.3) },
  larger: { label: 'Larger brush', key: ']', run: () => session.setBrush(session.brush * 1.3) },
};
