// The table of ended requests, with what the cache did for each.

import { byId, element, meter, showList } from "../dom.js";
import { clock, count, duration, identity, percent, requestKey } from "../format.js";
import { callerLabel, tableRow } from "./rows.js";
import { timingButton } from "./timing.js";

const ROWS = 100;
const TIERS = { own: "its slot", shared: "another slot", ram: "RAM", disk: "disk" };
const FINISHES = {
  eos: "done",
  stop_word: "stop word",
  tool_calls: "tool call",
  limit: "length",
  context: "context full",
  loop: "repeated itself",
  time_limit: "time limit",
  cancelled: "cancelled",
};

export function showRecent({ ended }) {
  showList(byId("recent"), ended.slice(0, ROWS), requestKey, buildRow);
  byId("no-recent").hidden = ended.length > 0;
}

function buildRow(request) {
  const finish = FINISHES[request.outcome];
  const numbers = [
    duration(request.queue_ms),
    duration(request.first_token_ms),
    count(request.prompt_tokens),
    count(request.generated_tokens),
    count(request.generated_per_second),
  ];
  const label = callerLabel();
  label.show(request);
  const timing = timingButton();
  // The server times only those whose model it knew.
  timing.aim(request.model ? request : null);
  const node = tableRow(byId("recent"), [
    element("td.quiet", clock(request.arrived + request.age_ms / 1000)),
    Object.assign(element("td.name", label.node), { title: identity(request) }),
    element(finish ? "td" : "td.failed", finish ?? request.outcome),
    element("td.number", timing.node),
    ...numbers.map((text) => element("td.number", text)),
    finish || !request.cause ? cacheCell(request) : element("td.cache.failed.name", request.cause),
  ]);
  return { node };
}

function cacheCell({ cache, cached_tokens, evaluated_tokens, prompt_tokens, miss }) {
  if (!cached_tokens && !evaluated_tokens && !miss) return element("td.cache.quiet", "it ended before its prompt began");
  const bar = meter();
  bar.show(cached_tokens, prompt_tokens);
  const used = Object.keys(TIERS).filter((tier) => cache[tier]);
  const sources = used.map((tier) => `${count(cache[tier])} from ${TIERS[tier]}`).join(", ");
  const share = element("span.number", percent(cached_tokens, prompt_tokens));
  const story = element("span.quiet", miss?.detail ?? sources);
  const cell = element("td.cache", element("div", bar.node, share, story));
  return Object.assign(cell, { title: sources });
}
