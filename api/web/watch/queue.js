// The requests that wait: for a slot, for their model to load, or to go on after they were set aside.

import { byId, element, setText, showList } from "../dom.js";
import { count, identity, requestKey } from "../format.js";
import { polled } from "../server.js";
import { cancelButton } from "./cancel.js";
import { callerLabel } from "./rows.js";
import { timingButton } from "./timing.js";

/** The feed has no more than this many of a queue. */
const HEAD = 32;
const REFRESH_MS = 1000;

/** Returns the panel's `show(history)`. */
export function startQueue() {
  const listing = polled(REFRESH_MS);
  let whole = false;
  byId("whole-queue").addEventListener("click", () => (whole = true));
  return ({ model, queued, running, waiting, viewer }) => {
    const cut = queued.length >= HEAD && waiting > queued.length;
    whole &&= cut;
    const listed = whole && listing(`requests?${new URLSearchParams({ model: model.name })}`).value?.queued;
    // The listing is older than the feed, and adds only what comes after the feed's head.
    const known = new Set([...queued, ...running].map(requestKey));
    const later = (request) => request.arrived >= queued.at(-1).arrived && !known.has(requestKey(request));
    const shown = [...queued, ...(listed || []).filter(later)];
    showList(byId("queue"), shown, requestKey, buildRow);
    byId("whole-queue").hidden = whole || !cut;
    setText(byId("queue-note"), note(waiting, shown.length, viewer.admin || (cut && !whole)));
  };
}

function note(waiting, shown, couldBeOwn) {
  if (!waiting) return "Nobody is waiting.";
  const rest = waiting - shown;
  if (rest <= 0) return `${count(waiting)} waiting`;
  return `${count(waiting)} waiting, ${count(rest)} of them ${couldBeOwn ? "not shown" : "from other keys"}`;
}

function reason({ waits_for_model, set_aside, prompt_tokens, generated_tokens }) {
  if (waits_for_model) return "waits for the model to load";
  return set_aside ? `set aside after ${count(generated_tokens)} tokens` : `${count(prompt_tokens)} prompt tokens`;
}

function buildRow(request) {
  const label = callerLabel();
  const waitsFor = element("span");
  const timing = timingButton();
  const cancel = cancelButton();
  const status = element("span.quiet", waitsFor, " · ", timing.node);
  label.show(request);
  const node = Object.assign(element("li", label.node, status, cancel.node), { title: identity(request) });
  return {
    node,
    update(now) {
      setText(waitsFor, reason(now));
      timing.aim(now);
      cancel.aim(now);
    },
  };
}
