// Building the page. Text is only ever set as text.
export const $ = (selector) => document.querySelector(selector);

export function element(tag, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...[children].flat().filter((child) => child !== false));
  return made;
}

export const note = (text) => element('p', text, { className: 'note' });
export const when = (time) => new Date(time).toLocaleString([], { dateStyle: 'medium', timeStyle: 'short' });

export function table(header, rows) {
  const row = (tag, cells) =>
    element(
      'tr',
      cells.map((cell) => element(tag, cell)),
    );
  return element('table', [row('th', header), ...rows.map((cells) => row('td', cells))]);
}

export function say(text) {
  Object.assign($('#message'), { textContent: text, hidden: !text });
}

// A handler that shows what went wrong, and has the page look at the server again.
export const acting = (action) => async (event) => {
  event.preventDefault();
  say('');
  await action().catch((error) => say(error.message));
  window.dispatchEvent(new Event('stale'));
};

// The second click of a double-click does nothing, even on the button that has by then taken the first one's place.
export const button = (label, action, properties = {}) =>
  element('button', label, { onclick: (event) => event.detail > 1 || acting(action)(event), ...properties });

const drawn = new Map();

// Only what has changed is drawn again, so that nothing loses its focus or flickers.
export function show(selector, data, draw) {
  const key = JSON.stringify(data);
  if (drawn.get(selector) !== key) $(selector).replaceChildren(...[draw(data)].flat());
  drawn.set(selector, key);
}
