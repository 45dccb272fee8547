// One open case: its mask's history, its lesions, and the calls to the server.
import { Labelmap } from './labelmap.js';

const MAX_UNDO = 100;
const BRUSHES = ['CircularBrush', 'CircularEraser'];
const same = (a, b) => a.length === b.length && a.every((value, n) => value === b[n]);

async function post(path, body = {}) {
  let reply;
  try {
    const headers = { 'Content-Type': 'application/json' };
    reply = await fetch(`/viewer/${path}`, { method: 'POST', headers, body: JSON.stringify(body) });
  } catch {
    throw new Error('The server does not answer. Your edits are still here.');
  }
  if (reply.ok) return reply.json();
  const { detail } = await reply.json().catch(() => ({}));
  throw new Error(
    typeof detail === 'string' ? detail : `The server answered ${reply.status}. Your edits are still here.`,
  );
}

class Session extends EventTarget {
  constructor() {
    super();
    this.close();
  }

  close() {
    Object.assign(this, { case: null, labelmap: null, history: [], position: -1, clean: [], submitted: false });
    Object.assign(this, { clicks: [], focus: [0, 0, 0], doing: '', sensitivity: 0.5, brush: 5 });
    this.queue = Promise.resolve();
  }

  get state() {
    return this.history[this.position] ?? { runs: [], lesions: [] };
  }

  // As of the last stroke that has ended, which is cheap to ask.
  get edited() {
    return !same(this.state.runs, this.clean);
  }

  get unsaved() {
    return Boolean(this.labelmap) && !same(this.labelmap.read(), this.clean);
  }

  mayLeave() {
    return !this.unsaved || window.confirm('This case has edits that were not submitted. Leave and lose them?');
  }

  changed() {
    this.dispatchEvent(new Event('change'));
  }

  notify(message, type = 'success') {
    this.services.uiNotificationService.show({
      title: 'Lungseg',
      message,
      type,
      duration: type === 'error' ? 12000 : 3000,
    });
  }

  // Actions run one after another, so that each starts from the mask that the last one left.
  act(doing, action) {
    this.queue = this.queue.then(async () => {
      if (!this.services) return;
      this.doing = doing;
      this.changed();
      try {
        await action();
      } catch (error) {
        this.notify(error.message, 'error');
      }
      this.doing = '';
      this.changed();
    });
    return this.queue;
  }

  edit(doing, action) {
    return this.act(doing, () => {
      this.notePainting();
      return this.labelmap && action();
    });
  }

  open(services, displaySet) {
    this.services = services;
    this.study = displaySet.StudyInstanceUID;
    return this.act('Segmenting…', async () => {
      this.case = await post(`${this.study}/open`);
      this.labelmap = await Labelmap.create(services, displaySet, this.case.name);
      await this.labelmap.showEverywhere();
      this.submitted = Boolean(this.case.label);
      this.remember(this.state);
      this.setBrush(5 * this.case.pixel);
      services.cineService.setIsCineEnabled(displaySet.Modality === 'US' && displaySet.imageIds.length > 1);
      await this.replace(async () => this.case.label ?? post(`${this.study}/segment`));
      this.history = [this.state];
      this.position = 0;
      this.clean = this.state.runs;
      const [largest] = this.state.lesions.toSorted((a, b) => b.diameter - a.diameter);
      if (!largest) return;
      this.setBrush(largest.diameter / 6);
      this.jumpTo(largest);
    });
  }

  remember(state) {
    this.history = [...this.history.slice(0, this.position + 1), state].slice(-MAX_UNDO);
    this.position = this.history.length - 1;
  }

  // Strokes painted while the server was thinking are the reader's, and win over its answer.
  async replace(ask) {
    const before = this.state.runs;
    const answer = await ask(before);
    if (!this.labelmap) return;
    if (!same(before, this.labelmap.read())) throw new Error('You painted meanwhile, so the answer was not applied.');
    this.labelmap.write(answer.runs, before);
    this.remember(answer);
  }

  segment() {
    return this.edit('Segmenting…', () =>
      this.replace(() => post(`${this.study}/segment`, { sensitivity: this.sensitivity })),
    );
  }

  // Earlier clicks go along as long as the mask still agrees with them.
  click(point, inside) {
    return this.edit('Outlining…', async () => {
      const kept = this.clicks.filter((c) => this.labelmap.holds(c.point) === c.inside && !same(c.point, point));
      const clicks = [...kept.slice(-50), { point, inside }];
      const points = (side) => clicks.filter((c) => c.inside === side).map((c) => c.point);
      await this.replace((runs) =>
        post(`${this.study}/click`, { runs, foreground: points(true), background: points(false) }),
      );
      Object.assign(this, { clicks, focus: point });
    });
  }

  remove({ i, j, k }) {
    return this.edit('Removing…', () =>
      this.replace((runs) => post(`${this.study}/click`, { runs, background: [[i, j, k]] })),
    );
  }

  // Whatever the brush has changed becomes one step to undo.
  notePainting() {
    const runs = this.labelmap?.read();
    if (!runs || same(runs, this.state.runs)) return;
    const state = { runs, lesions: this.state.lesions };
    this.remember(state);
    this.edit('Measuring…', async () => {
      state.lesions = (await post(`${this.study}/click`, { runs })).lesions;
    });
  }

  step(by) {
    return this.edit('', () => {
      const before = this.state.runs;
      this.position = Math.max(0, Math.min(this.history.length - 1, this.position + by));
      this.labelmap.write(this.state.runs, before);
    });
  }

  // The lesion whose figures are shown: the one nearest to the last click or jump.
  get chosen() {
    const gap = ({ i, j, k }) => Math.hypot(i - this.focus[0], j - this.focus[1], k - this.focus[2]);
    return this.state.lesions.reduce((best, lesion) => (best && gap(best) <= gap(lesion) ? best : lesion), null);
  }

  jumpTo({ i, j, k }) {
    this.labelmap.jumpTo((this.focus = [i, j, k]));
    this.changed();
  }

  setBrush(radius) {
    if (!this.case) return;
    this.brush = Number(Math.max(this.case.pixel, Math.min(60 * this.case.pixel, radius)).toPrecision(2));
    for (const group of ['default', 'mpr']) {
      BRUSHES.forEach((tool) =>
        cornerstoneTools.utilities.segmentation.setBrushSizeForToolGroup(group, this.brush, tool),
      );
    }
    this.changed();
  }

  submit(empty = false) {
    return this.edit('Submitting…', async () => {
      if (empty) await this.replace(() => ({ runs: [], lesions: [] }));
      const runs = this.labelmap.read();
      await post(`${this.study}/submit`, { runs });
      Object.assign(this, { clean: runs, submitted: true });
      this.notify(runs.length ? 'The label is saved.' : 'Saved as "no lesion".');
    });
  }

  next(skip = false) {
    return this.act('Choosing the next case…', async () => {
      if (!this.mayLeave()) return;
      if (skip) await post(`${this.study}/skip`);
      const { study } = await post(`${this.study}/next`, { modality: window.localStorage.lungsegModality || 'any' });
      if (!study) return this.notify('No other case is waiting.', 'info');
      this.close();
      window.location.search = `StudyInstanceUIDs=${study}`;
    });
  }
}

export const session = new Session();
