// One open case: its mask's history, its lesions, and the calls to the server.
import { showReadings } from '../dashboard/files/review.js';
import { SILENT, SLOW, call } from '../dashboard/files/server.js';
import { Labelmap } from './labelmap.js';
import { stopPlaying } from './player.js';
import { changedFrames, range, same, union } from './runs.js';

const MAX_UNDO = 100;
export const BRUSHES = ['CircularBrush', 'CircularEraser'];
// Cornerstone paints a single dab this long after the click, in case a second one follows.
const DAB_MS = 450;
const RETRY_MS = 3000;
// A step to undo. `revision` is what it grew from, and `read` says that it is that stored reading, unchanged.
// The lesions and the baseline of a `stale` one have yet to be worked out from its runs and records.
const BLANK = {
  ...{ runs: [], records: [], checked: [], revision: null, origin: '', read: false },
  ...{ lesions: [], possible: [], baseline: null, stale: false },
};

const pause = (ms) => new Promise((wake) => setTimeout(wake, ms));
const said = ({ records }) =>
  JSON.stringify(
    records
      .filter(({ attributes, pairing }) => pairing || Object.keys(attributes).length)
      .toSorted((a, b) => a.number - b.number)
      .map(({ attributes, pairing }) => [attributes, pairing]),
  );
const address = () => new URLSearchParams(window.location.search);

class Session extends EventTarget {
  constructor() {
    super();
    this.close();
  }

  close() {
    Object.assign(this, { case: null, labelmap: null, history: [], position: -1, clean: BLANK, standing: null });
    Object.assign(this, { clicks: [], focus: [0, 0, 0], doing: '', sensitivity: 0.5, brush: 5 });
    Object.assign(this, { problem: '', failure: '', warning: '', awaited: 0, painting: false, paintedAt: 0 });
    this.effort = { since: performance.now(), clicks: 0 };
    this.queue = Promise.resolve();
  }

  get state() {
    return this.history[this.position] ?? BLANK;
  }

  // As of the last stroke that has ended, which is cheap to ask.
  get edited() {
    const { state, clean } = this;
    return !same(state.runs, clean.runs) || !same(state.checked, clean.checked) || said(state) !== said(clean);
  }

  get unsaved() {
    return Boolean(this.labelmap) && (this.edited || !same(this.labelmap.read(), this.clean.runs));
  }

  mayLeave() {
    return !this.unsaved || window.confirm('This case has edits that were not submitted. Leave and lose them?');
  }

  changed() {
    this.dispatchEvent(new Event('change'));
  }

  notify(message, type = 'success') {
    this.services.uiNotificationService.show({ title: 'Lungseg', message, type, duration: 5000 });
  }

  post(action, body = {}, options = {}) {
    return call('POST', `/viewer/${this.study}/${action}`, { body, ...options });
  }

  // What the server needs with every mask.
  get shown() {
    const { runs, records, revision, checked } = this.state;
    return { runs, records, started_from: revision, checked_frames: checked };
  }

  // Actions run one after another, so that each starts from the mask that the last one left.
  act(doing, action) {
    this.queue = this.queue.then(async () => {
      if (!this.services) return;
      Object.assign(this, { doing }, doing && { problem: '' });
      this.changed();
      try {
        await pause(this.paintedAt + DAB_MS - performance.now());
        await action();
      } catch (error) {
        this.problem = error.message === SILENT ? `${SILENT} Your edits are still here; try again.` : error.message;
        // The panel keeps the message, unless it is folded away.
        if (!document.querySelector('#lungseg-status')) this.notify(this.problem, 'error');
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

  // Until its answer is on screen, nothing can be submitted or confirmed.
  awaiting(done) {
    this.awaited += 1;
    return done.finally(() => {
      this.awaited = Math.max(0, this.awaited - 1);
      this.changed();
    });
  }

  get isSettled() {
    const settled = Boolean(this.labelmap) && !this.awaited && !this.painting;
    if (!settled && this.services) this.notify('The mask is not finished yet, so nothing was saved.', 'warning');
    return settled;
  }

  open(services, displaySet) {
    this.services = services;
    this.study = displaySet.StudyInstanceUID;
    const revision = address().get('revision');
    const opening = this.act('Segmenting…', async () => {
      const { standing, start, ...facts } = await this.post('open', { revision }, { seconds: SLOW });
      Object.assign(this, { case: facts, standing });
      this.labelmap = await Labelmap.create(services, displaySet, facts.name);
      await this.labelmap.showEverywhere();
      this.remember(BLANK);
      this.setBrush(5 * facts.pixel);
      services.cineService.setIsCineEnabled(facts.clip);
      if (start) await this.replace(() => start);
      else await (facts.without_model ? this.replace(() => this.post('measure', this.shown)) : this.propose());
      Object.assign(this, { history: [this.state], position: 0, clean: this.state });
      this.effort.since = performance.now();
      const [largest] = this.state.lesions.toSorted((a, b) => b.diameter - a.diameter);
      if (largest) this.setBrush(largest.diameter / 6);
      if (largest) this.jumpTo(largest.at);
      if (standing.state === 'disputed' && !revision) await this.compareNow();
    });
    return this.awaiting(opening);
  }

  remember(state, field) {
    this.history = [...this.history.slice(0, this.position + 1), { ...state, field }].slice(-MAX_UNDO);
    this.position = this.history.length - 1;
  }

  // Strokes painted while the server was thinking are the reader's, and win over its answer.
  async replace(ask) {
    const before = this.state;
    const answer = await ask();
    if (!this.labelmap) return;
    if (!same(before.runs, this.labelmap.read())) throw new Error('You painted meanwhile, so the answer was not used.');
    this.labelmap.write(answer.runs, before.runs);
    this.remember({ ...before, read: false, stale: false, ...answer });
  }

  // An empty mask must not pass for the model's verdict when the model gave none.
  async propose() {
    const ask = () =>
      this.post('segment', { sensitivity: this.sensitivity, records: this.state.records }, { seconds: SLOW });
    this.failure = await this.replace(ask).then(
      () => '',
      (error) => `The model made no proposal: ${error.message}`,
    );
  }

  segment() {
    if (this.case?.without_model) return this.notify('This study is read without the model.', 'info');
    return this.awaiting(this.edit('Segmenting…', () => this.propose()));
  }

  startFrom(revision) {
    const load = async () => {
      const { standing, start } = await this.post('open', { revision });
      this.standing = standing;
      if (start) await this.replace(() => start);
      this.clean = this.state;
    };
    return this.awaiting(this.edit('Loading…', load));
  }

  // Of a clip, a frame is checked once the reader has worked in it or confirmed it.
  checkedWith(frames) {
    return this.case.clip ? union(this.state.checked, frames) : [];
  }

  // Earlier clicks go along as long as the mask still agrees with them. In a clip, only those of the same frame do.
  click(point, inside) {
    const outline = async () => {
      const holds = (c) => this.labelmap.holds(c.point) === c.inside && !same(c.point, point);
      const clicks = [...this.clicks.filter(holds).slice(-50), { point, inside }];
      const sent = clicks.filter((c) => !this.case.clip || c.point[2] === point[2]);
      const points = (side) => sent.filter((c) => c.inside === side).map((c) => c.point);
      await this.replace(async () => ({
        ...(await this.post('click', { ...this.shown, foreground: points(true), background: points(false) })),
        checked: this.checkedWith(point[2]),
      }));
      Object.assign(this, { clicks, focus: point });
      this.effort.clicks += 1;
    };
    return this.awaiting(this.edit('Outlining…', outline));
  }

  // The lesion goes from every frame. Nobody has seen those frames without it, so they are no longer checked.
  remove({ at }) {
    const ask = async () => {
      const answer = await this.post('delete', { ...this.shown, background: [at] });
      const changed = changedFrames(this.state.runs, answer.runs, this.labelmap.area);
      return { ...answer, checked: this.state.checked.filter((frame) => !changed.includes(frame)) };
    };
    return this.awaiting(this.edit('Removing…', () => this.replace(ask)));
  }

  // Whatever the brush has changed becomes one step to undo. Its lesions are unknown until they have been measured.
  notePainting() {
    const runs = this.labelmap?.read();
    if (!runs || same(runs, this.state.runs)) return;
    const checked = this.checkedWith(changedFrames(this.state.runs, runs, this.labelmap.area));
    this.remember({ ...this.state, runs, checked, lesions: null, stale: true, read: false });
    this.measure();
  }

  // `change` gives each lesion's record anew. Changes in a row to one text `field` are one step to undo.
  changeRecords(change, field) {
    return this.edit('', () => {
      const { state } = this;
      if (field && field === state.field && state !== this.clean) this.position -= 1;
      this.remember({ ...state, records: state.records.map(change), stale: true, read: false }, field);
      this.measure();
    });
  }

  async measure() {
    this.changed();
    if (this.measuring) return;
    this.measuring = true;
    while (this.labelmap && this.state.stale) {
      const { state } = this;
      const answer = await this.post('measure', this.shown).catch(() => null);
      if (answer) Object.assign(state, answer, { runs: state.runs, stale: false });
      this.outOfDate = !answer;
      this.changed();
      if (!answer) await pause(RETRY_MS);
    }
    this.measuring = false;
  }

  step(by) {
    return this.edit('', () => {
      const before = this.state.runs;
      this.position = Math.max(0, Math.min(this.history.length - 1, this.position + by));
      this.labelmap.write(this.state.runs, before);
      this.measure();
    });
  }

  // Confirms the frames from `first` to `last`, by default the one on screen, or takes that back.
  confirm({ first, last, checked = true, advance = false } = {}) {
    if (!this.case?.clip || !this.isSettled) return;
    stopPlaying(this.services);
    return this.edit('', async () => {
      const shown = this.labelmap.frameShown();
      const frames = range(first ?? shown, last ?? shown);
      const now = checked ? this.checkedWith(frames) : this.state.checked.filter((frame) => !frames.includes(frame));
      if (!same(now, this.state.checked)) this.remember({ ...this.state, checked: now, read: false });
      if (advance) await this.showFrame(Math.min(shown + 1, this.labelmap.count - 1));
    });
  }

  showFrame(frame) {
    stopPlaying(this.services);
    return this.labelmap.jumpTo([0, 0, frame]);
  }

  // The lesion whose figures are shown: the one nearest to the last click or jump.
  get chosen() {
    const gap = ({ at }) => Math.hypot(...at.map((index, axis) => index - this.focus[axis]));
    return this.state.lesions?.reduce((best, lesion) => (best && gap(best) <= gap(lesion) ? best : lesion), null);
  }

  jumpTo(point) {
    stopPlaying(this.services);
    this.labelmap.jumpTo((this.focus = point));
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

  get allFrames() {
    return this.checkedWith(range(0, this.labelmap.count - 1));
  }

  submit({ approve = false } = {}) {
    if (!this.isSettled) return;
    return this.edit('Submitting…', async () => {
      const isUnanswered = this.failure || (this.case.without_model && !this.state.read);
      if (isUnanswered && !this.state.runs.length && !this.state.checked.length) {
        throw new Error('Nothing was submitted. If you have looked and there is no lesion, press No lesion.');
      }
      if (this.case.clip && !this.state.checked.length) {
        const question = `No frame is checked. Have you looked at all ${this.labelmap.count}, and are they right?`;
        if (!window.confirm(question)) return;
        this.remember({ ...this.state, checked: this.allFrames });
      }
      await this.send(approve);
    });
  }

  submitNoLesion() {
    if (!this.isSettled) return;
    return this.edit('Submitting…', async () => {
      const where = this.case.clip ? `any of the ${this.labelmap.count} frames` : 'this case';
      const marks = this.state.runs.length ? ' What is marked will be cleared.' : '';
      if (!window.confirm(`Submit that there is no lesion in ${where}?${marks}`)) return;
      await this.replace(() => ({ runs: [], lesions: [], stale: true, checked: this.allFrames }));
      await this.send(false);
      this.measure();
    });
  }

  async send(approve) {
    const { state, effort } = this;
    const spent = { seconds: (performance.now() - effort.since) / 1000, clicks: effort.clicks };
    const { revision, counts, blind, message, standing } = await this.post('submit', {
      ...this.shown,
      ...spent,
      approve,
    });
    Object.assign(state, { revision, read: true, origin: 'Your reading' });
    Object.assign(this, { clean: state, standing, failure: '', warning: counts || blind ? '' : message });
    this.effort = { since: performance.now(), clicks: 0 };
    if (counts || blind) this.notify(state.runs.length || blind ? message : 'Saved as "no lesion".');
  }

  // A reading that is on screen unchanged stays its reader's. Anything else is the reviewer's own edit.
  approve() {
    if (!this.case?.reviewer || !this.isSettled) return;
    return this.edit('Approving…', async () => {
      if (this.standing.blind) throw new Error('This case is still being read blind. Press S to submit your reading.');
      if (!this.state.read) return void this.submit({ approve: true });
      const act = this.standing.state === 'disputed' ? 'choose' : 'approve';
      const body = { act, reading: this.state.revision, seen: this.standing.seen };
      await call('POST', `/review/${this.study}/decide`, { body });
      Object.assign(this, { standing: await this.post('standing'), clean: this.state, warning: '' });
      this.notify('The label is approved.');
    });
  }

  compare(flagging = false) {
    return this.edit('', () => this.compareNow(flagging));
  }

  compareNow(flagging = false) {
    const decided = async () => {
      Object.assign(this, { standing: await this.post('standing'), warning: '' });
      const { reading } = this.standing;
      if (reading && reading !== this.state.revision && !this.unsaved) this.startFrom(reading);
      this.changed();
    };
    return showReadings(this.study, { edit: (revision) => this.startFrom(revision), decided, flagging });
  }

  next(skip = false) {
    return this.act('Choosing the next case…', async () => {
      if (!this.mayLeave()) return;
      if (skip) await this.post('skip');
      const review = address().has('review') ? { review: true } : {};
      const modality = window.localStorage.lungsegModality || 'any';
      const { study, message } = await this.post('next', { modality }, { query: review, seconds: SLOW });
      if (!study) return this.notify(message, 'info');
      this.close();
      window.location.search = new URLSearchParams({ StudyInstanceUIDs: study, ...review });
    });
  }
}

export const session = new Session();
