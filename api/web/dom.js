// Building and updating elements. Strings only ever become text nodes.

export const byId = (id) => document.getElementById(id);

/** `element("p.quiet.clip", "text", child)` */
export function element(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  node.append(...children);
  return node;
}

/** Writing the same text again would clear what the reader has selected. */
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export const percentOf = (part, whole) => `${whole ? (100 * part) / whole : 0}%`;

const shown = new WeakMap();

/**
 * Make `parent`'s children match `items`. `build(item)` returns `{node, update?}` and runs once for each key, so
 * focus and selection survive from frame to frame.
 */
export function showList(parent, items, keyOf, build) {
  const before = shown.get(parent) ?? new Map();
  const after = new Map();
  for (const item of items) {
    const key = keyOf(item);
    const row = after.get(key) ?? before.get(key) ?? build(item);
    row.update?.(item);
    after.set(key, row);
  }
  for (const [key, row] of before) if (!after.has(key)) row.node.remove();
  let next = parent.firstChild;
  for (const { node } of after.values()) {
    if (node === next) next = next.nextSibling;
    else parent.insertBefore(node, next);
  }
  shown.set(parent, after);
}

export function notify(message) {
  byId("notice").hidden = !message;
  setText(byId("notice"), message);
}
