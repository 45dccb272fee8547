// A small SVG chart. x runs from 0 to 1, and y from 0 to `top`.
const [WIDTH, HEIGHT, LEFT, RIGHT, ABOVE, BELOW] = [560, 190, 36, 10, 18, 22];

function shape(tag, attributes, ...children) {
  const made = document.createElementNS('http://www.w3.org/2000/svg', tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

export function chart({
  label,
  top = 1,
  lines,
  dots = [],
  whiskers = [],
  marks = [],
  ticks = [],
  ends = ['', ''],
  width = WIDTH,
  digits = 2,
}) {
  const across = (x) => LEFT + x * (width - LEFT - RIGHT);
  const up = (y) => HEIGHT - BELOW - (y / top) * (HEIGHT - ABOVE - BELOW);
  const text = (x, y, anchor, words) => shape('text', { x, y, 'text-anchor': anchor }, words);
  return shape(
    'svg',
    { viewBox: `0 0 ${width} ${HEIGHT}`, role: 'img', 'aria-label': label },
    ...[0, 0.25, 0.5, 0.75, 1].flatMap((share) => [
      shape('line', { class: 'grid', x1: across(0), x2: across(1), y1: up(share * top), y2: up(share * top) }),
      text(LEFT - 6, up(share * top) + 4, 'end', (share * top).toFixed(digits)),
    ]),
    ...marks.flatMap(([x, words]) => [
      shape('line', { class: 'mark', x1: across(x), x2: across(x), y1: ABOVE - 12, y2: up(0) }),
      x > 0.9 ? text(across(x) - 4, ABOVE - 5, 'end', words) : text(across(x) + 4, ABOVE - 5, 'start', words),
    ]),
    ...whiskers.map(([x, low, high]) =>
      shape('line', { class: 'whisker', x1: across(x), x2: across(x), y1: up(low), y2: up(high) }),
    ),
    ...ticks.map(([x, words]) => text(across(x), HEIGHT - 4, 'middle', words)),
    ...dots.map(([x, y, title]) => shape('circle', { cx: across(x), cy: up(y), r: 3.5 }, shape('title', {}, title))),
    ...lines.map((points) => shape('polyline', { points: points.map(([x, y]) => `${across(x)},${up(y)}`).join(' ') })),
    text(across(0), HEIGHT - 4, 'start', ends[0]),
    text(across(1), HEIGHT - 4, 'end', ends[1]),
  );
}
