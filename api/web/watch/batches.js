// Batches and their progress: every key's for an admin, and otherwise the viewer's own.

import { button, byId, element, meter, setText, showList } from "../dom.js";
import { count, percent, sentence, timeLeft } from "../format.js";
import { call, polled } from "../server.js";
import { confirm } from "./confirm.js";

const REFRESH_MS = 2000;
const CANCELLABLE = ["validating", "in_progress"];

const listing = polled(REFRESH_MS);

export function showBatches() {
  const { value, error } = listing("batches");
  const batches = value?.data ?? [];
  byId("batches-card").hidden = !batches.length;
  showList(byId("batches"), batches, ({ id }) => id, buildBatch);
  setText(byId("batches-problem"), error ? sentence(error.message) : "");
}

function describeProgress({ status, total, completed, failed, waiting, seconds_left }) {
  const facts = [status.replace("_", " ")];
  if (total) facts.push(`${count(completed + failed)} of ${count(total)} (${percent(completed + failed, total)})`);
  if (failed) facts.push(`${count(failed)} failed`);
  if (waiting) facts.push(waiting);
  else if (seconds_left != null) facts.push(timeLeft(seconds_left * 1000));
  return facts.join(" · ");
}

function buildBatch({ id, key }) {
  let batch;
  const what = element("div.quiet.name");
  const bar = meter();
  const progress = element("div.quiet");
  const problem = element("p.failed.name");
  const cancel = button("button.cancel", "Cancel", () => askToCancel(batch));
  cancel.ariaLabel = `Cancel the batch ${id}`;
  const who = element("div", element("div.name", element("span.key", key), id), what);
  const node = element("li", who, element("div", bar.node, progress, problem), cancel);
  return {
    node,
    update(latest) {
      batch = latest;
      node.className = batch.ended_at ? "idle" : "busy";
      setText(what, [batch.endpoint, ...batch.models].join(" · "));
      bar.show(batch.completed + batch.failed, batch.total);
      setText(progress, describeProgress(batch));
      setText(problem, batch.error ?? "");
      cancel.hidden = !CANCELLABLE.includes(batch.status);
    },
  };
}

function askToCancel(batch) {
  confirm({
    title: "Cancel this batch?",
    subject: [batch.key, batch.id].filter(Boolean).join(" · "),
    detail: `${describeProgress(batch)}. The results that are done are kept.`,
    button: "Cancel it",
    action: () => call("POST", `batches/${batch.id}/cancel`),
    explain: (error) => `Could not cancel it. ${sentence(error.message)}`,
  });
}
