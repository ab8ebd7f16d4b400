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

export function svgElement(tag, attributes) {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return node;
}

/** One of the symbols at the top of index.html. */
export function icon(name) {
  const node = svgElement("svg", { class: "icon", "aria-hidden": "true" });
  node.append(svgElement("use", { href: `#icon-${name}` }));
  return node;
}

export function button(selector, content, action) {
  const node = Object.assign(element(selector, content), { type: "button" });
  node.addEventListener("click", () => action());
  return node;
}

export function iconButton(name, label, action) {
  return Object.assign(button("button.plain", icon(name), action), { ariaLabel: label, title: label });
}

/** A bar that `show(part, whole)` fills. */
export function meter() {
  const fill = element("i");
  return {
    node: element("div.meter", fill),
    show(part, whole) {
      fill.style.width = percentOf(part, whole);
    },
  };
}

/** Makes a textarea as tall as its text, up to its `max-height`. */
export function fitToText(textarea) {
  textarea.style.height = "auto";
  textarea.style.height = `${textarea.scrollHeight}px`;
}

/** Whether a key is meant for an input method. Safari marks the key that ends a word only by its code. */
export const isComposing = (event) => event.isComposing || event.keyCode === 229;

export const sleep = (ms) => new Promise((resolve) => setTimeout(resolve, ms));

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

/** The second click of a double click lands on whatever the first one put there, and is not meant for that. */
export function onSingleClick(button, action) {
  button.addEventListener("click", (event) => event.detail > 1 || action());
}
