// Cancelling a request.

import { button } from "../dom.js";
import { caller, count, identity, sentence } from "../format.js";
import { call } from "../server.js";
import { confirm } from "./confirm.js";
import { requestQuery } from "./rows.js";

/** `aim(request)` sets whom the button cancels, and `aim(null)` hides it. */
export function cancelButton() {
  let target = null;
  const node = button("button.cancel", "Cancel", () => ask(target));
  return {
    node,
    aim(request) {
      target = request;
      node.hidden = !request;
      node.ariaLabel = request && `Cancel the request of ${caller(request)}`;
    },
  };
}

function ask(request) {
  const gone = request.waits_for_model
    ? "It no longer waits for the model. If it is now in a slot or the queue, cancel it there."
    : "It has already ended.";
  confirm({
    title: "Cancel this request?",
    subject: identity(request),
    detail: `${request.state} · ${count(request.generated_tokens)} tokens generated`,
    button: "Cancel it",
    action: () => call("DELETE", `requests?${requestQuery(request)}`),
    explain: (error) => (error.status === 404 ? gone : `Could not cancel it. ${sentence(error.message)}`),
  });
}
