// A mask as runs: starts and stops, slice after slice. No run leaves its slice.
export const same = (a, b) => a.length === b.length && a.every((value, n) => value === b[n]);

export function byFrame(runs, area) {
  const frames = new Map();
  for (let n = 0; n < runs.length; n += 2) {
    const frame = Math.floor(runs[n] / area);
    if (!frames.has(frame)) frames.set(frame, []);
    frames.get(frame).push(runs[n], runs[n + 1]);
  }
  return frames;
}

export function changedFrames(before, after, area) {
  const [was, now] = [byFrame(before, area), byFrame(after, area)];
  return [...new Set([...was.keys(), ...now.keys()])].filter((n) => !same(was.get(n) ?? [], now.get(n) ?? []));
}

export const union = (...lists) => [...new Set(lists.flat())].sort((a, b) => a - b);
export const range = (first, last) => Array.from({ length: last - first + 1 }, (_, n) => first + n);
