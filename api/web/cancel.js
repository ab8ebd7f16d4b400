// Cancelling a request. Rows move and slots change hands under the pointer, so a dialog first names the request.

import { byId, element, onSingleClick, setText } from "./dom.js";
import { caller, count, identity } from "./format.js";
import { call } from "./server.js";

const dialog = byId("cancel-dialog");
let asked = null;

/** `aim(request)` sets whom the button cancels, and `aim(null)` hides it. */
export function cancelButton() {
  const node = element("button.cancel", "Cancel");
  let target = null;
  node.addEventListener("click", () => ask(target));
  return {
    node,
    aim(request) {
      target = request;
      node.hidden = !request;
      node.ariaLabel = request && `Cancel the request of ${caller(request)}`;
    },
  };
}

export function startCancelDialog() {
  onSingleClick(byId("keep"), () => dialog.close());
  onSingleClick(byId("confirm"), () => cancel(asked));
}

function ask(request) {
  asked = request;
  setText(byId("cancel-whom"), identity(request));
  setText(byId("cancel-progress"), `${request.state} · ${count(request.generated_tokens)} tokens generated`);
  showProblem("");
  dialog.showModal();
}

function showProblem(message) {
  setText(byId("cancel-problem"), message);
  byId("confirm").disabled = false;
}

async function cancel(request) {
  const { id, job, model } = request;
  byId("confirm").disabled = true;
  try {
    // Clients choose their ids, and several requests can have the same one. The job is the server's own number.
    await call("DELETE", `requests/${encodeURIComponent(id)}?${new URLSearchParams({ model, job })}`);
    if (asked === request) dialog.close();
  } catch (error) {
    const gone = request.waits_for_model
      ? "It no longer waits for the model. If it is now in a slot or the queue, cancel it there."
      : "It has already ended.";
    if (asked === request) showProblem(error.status === 404 ? gone : `Could not cancel it. ${error.message}`);
  }
}
