// What a reply waits for before its first token, and how far the server has got with a long prompt.

import { describeCause } from "../causes.js";
import { element, meter, setText } from "../dom.js";
import { count, duration, percent, timeLeft } from "../format.js";
import { polled } from "../server.js";
import { viewer } from "../viewer.js";
import { readerOf } from "./turns.js";

/** Most replies begin sooner, and need no explanation. */
const QUIET_MS = 700;
const ASK_MS = 1000;

const timing = polled(ASK_MS);

export function buildProgress() {
  const label = element("span");
  const bar = meter();
  const node = element("div.progress.quiet", label, bar.node);
  return {
    node,
    update(reply) {
      const reader = readerOf(reply);
      node.hidden = !reply.stream || (hasBegun(reply) && !reader?.reconnecting);
      if (node.hidden) return;
      const waited = Date.now() - reply.stream.began;
      const progress = waited > QUIET_MS && !reader?.reconnecting ? reader?.progress : null;
      bar.node.hidden = !progress;
      if (progress) bar.show(progress.processed, progress.total);
      if (reader?.reconnecting) setText(label, "The connection broke. Trying again.");
      else setText(label, waited > QUIET_MS ? describeWait(reply, progress, waited) : "");
    },
  };
}

function hasBegun({ text, reasoning, calls, stream: { before } }) {
  return text.length > before.text.length || reasoning.length > before.reasoning.length || calls.length > 0;
}

function describeWait(reply, progress, waited) {
  const asked = viewer.slots ? timing(`requests/${reply.stream.name}`) : {};
  const cause = asked.value?.cause ?? (progress ? "prefill" : null);
  const facts = [cause ? describeCause(cause) : "Waiting for the server"];
  if (progress) facts.push(`${percent(progress.processed, progress.total)} of ${count(progress.total)} tokens`);
  const left = cause === "prefill" && progress ? msLeft(progress) : null;
  facts.push(left ? timeLeft(left) : duration(waited));
  return facts.join(" · ");
}

function msLeft({ total, cache, processed, time_ms }) {
  return processed > cache ? (time_ms / (processed - cache)) * (total - processed) : null;
}
