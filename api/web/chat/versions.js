// The buttons that go from one version of a message to another.

import { element, iconButton, setText } from "../dom.js";

export function versionSwitch(showVersion) {
  let shown;
  const step = (by) => {
    const other = shown.versions[shown.versions.indexOf(shown.message) + by];
    if (other) showVersion(other);
  };
  const previous = iconButton("previous", "Previous version", () => step(-1));
  const next = iconButton("next", "Next version", () => step(+1));
  const label = element("span");
  const node = element("span.versions", previous, label, next);
  return {
    node,
    update(item) {
      shown = item;
      const number = item.versions.indexOf(item.message) + 1;
      node.hidden = item.busy || item.versions.length < 2;
      // A button that is really disabled would lose the focus.
      previous.ariaDisabled = number === 1;
      next.ariaDisabled = number === item.versions.length;
      setText(label, `${number} / ${item.versions.length}`);
    },
  };
}
