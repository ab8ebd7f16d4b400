// The dialog that shows a request's time by cause, and follows it while it runs.

import { describeCause } from "../causes.js";
import { button, byId, element, meter, setText, showList, sleep } from "../dom.js";
import { caller, count, duration, identity, percent, sentence } from "../format.js";
import { get } from "../server.js";
import { requestQuery } from "./rows.js";

const REFRESH_MS = 500;
const TONES = { prefill: "prefill", decode: "generating", set_aside: "parked" };

const dialog = byId("timing-dialog");
let shown = null;

export function startTimingDialog() {
  byId("close-timing").addEventListener("click", () => dialog.close());
}

/** A button that shows a request's age, and opens the dialog. `aim(request)` sets whose, and `aim(null)` hides it. */
export function timingButton() {
  let target = null;
  const node = button("button.link", "", () => follow(target));
  node.title = "Where the time went";
  return {
    node,
    aim(request) {
      target = request;
      node.hidden = !request;
      node.ariaLabel = request && `Show the time of ${caller(request)} by cause`;
      setText(node, request ? duration(request.age_ms) : "");
    },
  };
}

async function follow(request) {
  const mine = { request };
  const isShown = () => dialog.open && shown === mine;
  shown = mine;
  setText(byId("timing-subject"), identity(request));
  show(null);
  dialog.showModal();
  try {
    while (isShown()) {
      const timing = await get(`requests?${requestQuery(request)}`);
      if (isShown()) show(timing);
      if (timing.outcome) return;
      await sleep(REFRESH_MS);
    }
  } catch (error) {
    const problem = error.status === 404 ? "The server no longer has this request." : sentence(error.message);
    if (isShown()) setText(byId("timing-problem"), problem);
  }
}

function show(timing) {
  const causes = Object.entries(timing?.causes ?? {})
    .filter(([, ms]) => Math.round(ms) > 0)
    .map(([name, ms]) => ({ name, ms, total: timing.total_ms }));
  setText(byId("timing-total"), timing ? describeTotal(timing) : "");
  showList(byId("causes"), causes, ({ name }) => name, buildCause);
  setText(byId("timing-batches"), Object.entries(timing?.batches ?? {}).map(describeBatches).join(" "));
  setText(byId("timing-problem"), "");
}

function describeTotal({ total_ms, outcome, cause }) {
  if (outcome) return `${duration(total_ms)} in all`;
  return `${duration(total_ms)} so far. Now: ${describeCause(cause).toLowerCase()}.`;
}

function describeBatches([kind, { count: batches, requests, tokens, depth }]) {
  const means = `${requests.toFixed(1)} requests and ${count(tokens)} tokens, at a depth of ${count(depth)}`;
  return sentence(`${kind} batches: ${count(batches)}, on average with ${means}`);
}

function buildCause({ name }) {
  const bar = meter();
  const time = element("span.number");
  const share = element("span.number.quiet");
  return {
    node: element(`li.${TONES[name] ?? "shared"}`, element("span", describeCause(name)), bar.node, time, share),
    update({ ms, total }) {
      bar.show(ms, total);
      setText(time, duration(ms));
      setText(share, percent(ms, total));
    },
  };
}
