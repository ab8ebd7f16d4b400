// The button that cancels a request.

import { element, notify } from "./dom.js";
import { caller } from "./format.js";
import { call } from "./server.js";

/** `aim(request)` sets whom the button cancels, and `aim(null)` hides it. */
export function cancelButton() {
  const node = element("button.cancel", "Cancel");
  let target = null;
  node.addEventListener("click", async () => {
    const { id, model } = target;
    try {
      await call("DELETE", `requests/${encodeURIComponent(id)}?${new URLSearchParams({ model })}`);
    } catch (error) {
      // 404: it ended by itself a moment ago.
      if (error.status !== 404) notify(`Could not cancel ${id}: ${error.message}`);
    }
  });
  return {
    node,
    aim(request) {
      // A slot's next request must not inherit a key press that was meant for its last one.
      if (request?.id !== target?.id) node.blur();
      target = request;
      node.hidden = !request;
      if (request) node.ariaLabel = `Cancel the request of ${caller(request)}`;
    },
  };
}
