// A dialog with a case's readings: two side by side, a reviewer's decisions on them, and every step so far.
import { adjudication } from './adjudication.js';
import { comparison, pictureOf } from './comparison.js';
import { element, note, table, when } from './page.js';
import { SLOW, call } from './server.js';

document.head.append(element('link', [], { rel: 'stylesheet', href: '/dashboard/files/review.css' }));

const STANDINGS = { current: ', the label', flagged: ', flagged', disputing: ', disputing' };
const isReading = (step) => step.reading === step.revision;
const hasImage = (step) => step.state !== 'of a replaced image';

function masksOf(steps) {
  const readings = steps.filter((step) => isReading(step) && hasImage(step)).toReversed();
  const proposals = new Map(readings.filter((step) => step.proposal).map((step) => [step.proposal, step.proposed_by]));
  return [
    ...readings.map((step) => ({
      ...step,
      title: `${step.revision}: ${step.author}${STANDINGS[step.state] ?? ''}`,
      checked: step.checked_frames,
    })),
    ...[...proposals].map(([revision, maker]) => ({ revision, title: `${revision}: proposal, ${maker}` })),
  ];
}

// The label, beside the reading that disputes it or else what it started from.
function firstPair(masks) {
  const label = masks.find(({ state }) => state === 'current' || state === 'flagged') ?? masks[0];
  const other =
    masks.find((mask) => mask.state === 'disputing' && mask !== label) ??
    masks.find(({ revision }) => revision === label.started_from) ??
    masks.find((mask) => mask !== label);
  return [label, other].filter(Boolean).map(({ revision }) => revision);
}

function historyRow(study, step, restore) {
  const picture = element('img', [], { src: pictureOf(study, { revision: step.reading }), alt: '', loading: 'lazy' });
  const remark = step.comment || (step.checked && `Checked frames: ${step.checked}`);
  return [
    hasImage(step) && picture,
    String(step.revision),
    when(step.time),
    step.author,
    [isReading(step) ? step.act : `${step.reading} ${step.act}`, ...(remark ? [note(remark)] : [])],
    isReading(step) || !hasImage(step) ? step.state : '',
    step.state === 'earlier' && restore(step),
  ];
}

// `edit` is told the revision that a reader wants to start from, and `decided` that the case has changed.
export async function showReadings(study, { edit, decided, flagging = false }) {
  const alert = element('p', [], { role: 'alert' });
  const comment = element('input', [], { type: 'text', maxLength: 2000, ariaLabel: 'Comment' });
  comment.placeholder = 'Comment: what should the reader mend?';
  const dialog = element('dialog', [], { id: 'readings', onclose: () => dialog.remove() });
  // Typing here must not reach the viewer's hotkeys.
  for (const kind of ['keydown', 'keypress', 'keyup'])
    dialog.addEventListener(kind, (event) => event.stopPropagation());
  const failed = (error) => {
    alert.textContent = error.message;
  };
  let byLesion;

  async function draw() {
    const found = await call('GET', `/review/${study}`, { seconds: SLOW });
    const { id, clip, seen, state, described, revisions, agreement, readers } = found;
    const reviewer = found.reviewer && !found.locked;
    const again = () => Promise.all([draw(), decided()]).catch(failed);
    const decide = (label, act, { revision }, className = '') => {
      const onclick = async (event) => {
        if (event.detail > 1) return;
        alert.textContent = '';
        const body = { act, reading: revision, seen, comment: comment.value };
        await call('POST', `/review/${study}/decide`, { body }).then(() => (comment.value = ''), failed);
        await again();
      };
      return reviewer && element('button', label, { onclick, className });
    };
    const startFrom = ({ revision }) => {
      dialog.close();
      edit(revision);
    };
    const hasLabel = revisions.some((step) => ['current', 'flagged'].includes(step.state));
    const under = (mask) => {
      const inPlay = mask.state in STANDINGS;
      return [
        inPlay && state === 'disputed' && decide('Choose', 'choose', mask, 'main'),
        inPlay && ['read', 'agreed', 'flagged'].includes(state) && decide('Approve', 'approve', mask, 'main'),
        element('button', 'Edit', { onclick: () => startFrom(mask) }),
        inPlay &&
          hasLabel &&
          (state === 'flagged' ? decide('Lift the flag', 'lift', mask) : decide('Flag', 'flag', mask)),
        inPlay && mask.state !== 'disputing' && decide('Withdraw', 'withdraw', mask),
      ].filter(Boolean);
    };
    const masks = masksOf(revisions);
    const rows = revisions
      .toReversed()
      .map((step) => historyRow(study, step, (it) => decide('Restore', 'restore', it)));
    const close = element('button', 'Close', { onclick: () => dialog.close() });
    const view = (lesionByLesion) => {
      byLesion = lesionByLesion;
      return draw().catch(failed);
    };
    const canSettle = reviewer && readers > 1;
    const settled = () => view(false).then(decided);
    const settling =
      canSettle &&
      (byLesion ?? !hasLabel) &&
      (await adjudication({ study, settled, edit: startFrom, failed }).catch(failed));
    const other = element('button', settling ? 'Side by side' : 'Lesion by lesion', { onclick: () => view(!settling) });
    const sides = () => [
      ...comparison({ study, clip, masks, first: firstPair(masks), under, failed }),
      ...(reviewer ? [element('div', comment, { className: 'bar' })] : []),
    ];
    dialog.replaceChildren(
      element('div', [element('h2', id), canSettle && other, close], { className: 'bar' }),
      element('p', described[0].toUpperCase() + described.slice(1)),
      alert,
      ...(settling || (masks.length ? sides() : [])),
      ...agreement.map((pair) => note(`${pair.readers.join(' and ')} agree at Dice ${pair.dice.toFixed(3)}`)),
      element('h3', 'History'),
      rows.length ? table(['', 'Revision', 'Time', 'Who', 'What', 'State', ''], rows) : note('Nothing was submitted.'),
    );
  }

  await draw();
  document.querySelector('#readings')?.remove();
  document.body.append(dialog);
  dialog.showModal();
  if (flagging) comment.focus();
}
