// Plain elements with OHIF's own classes. Text is only ever set as text.
export const HEADING = 'bg-secondary-dark text-aqua-pale px-2 py-1 text-[13px] mt-2';

export function element(tag, className, children = [], properties = {}) {
  const made = Object.assign(document.createElement(tag), { className }, properties);
  made.append(...[children].flat());
  return made;
}

export const row = (...children) => element('div', 'flex items-center gap-2 px-2 pt-2', children);

export function button({ label, key, run }, colour = 'bg-customblue-30 hover:bg-customblue-50') {
  const hint = key ? [element('kbd', 'ml-2 text-[11px] opacity-50', key.toUpperCase())] : [];
  // A focused button would be pressed again by the space bar, which resets the view.
  const onclick = (event) => {
    event.currentTarget.blur();
    run();
  };
  const looks = `rounded px-2 h-[32px] text-[13px] text-white whitespace-nowrap flex-1 ${colour}`;
  return element('button', looks, [label, ...hint], { onclick });
}

export function field(label, control, key = '') {
  control.ariaLabel = label;
  control.style.cssText = 'width: 128px; height: 24px; padding: 0 4px; color: white; background: #151a40';
  control.style.border = '1px solid #2a3560';
  const words = [element('span', 'text-aqua-pale flex-1', label), element('kbd', 'text-[11px] opacity-50', key)];
  return element('label', 'mt-px flex items-center gap-2 px-2 text-[12px]', [...words, control]);
}

export function shownIf(node, condition) {
  node.style.display = condition ? '' : 'none';
}
