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

/** The second click of a double click lands on whatever the first one put there, and is not meant for that. */
export function onSingleClick(button, action) {
  button.addEventListener("click", (event) => event.detail > 1 || action());
}

/** Each cell also gets its column's heading, which a narrow screen shows in place of the table's head. */
export function tableRow(body, cells) {
  const headings = body.parentElement.tHead.rows[0].cells;
  for (const [column, cell] of cells.entries()) cell.dataset.label = headings[column].textContent;
  return element("tr", ...cells);
}

/** Who asked. The key has a style of its own, since a client can put any name into `user`. */
export function callerLabel() {
  const [key, user] = [element("span.key"), element("span")];
  return {
    node: element("span.name", key, user),
    show(request) {
      setText(key, request?.key ?? "");
      setText(user, request ? request.user || request.id : "");
    },
  };
}
