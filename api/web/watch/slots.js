// A row for each slot, with its last minute as a timeline.

import { byId, element, percentOf, setText, showList } from "../dom.js";
import { count, identity, percent, requestKey } from "../format.js";
import { cancelButton } from "./cancel.js";
import { describeAbsence } from "./models.js";
import { callerLabel } from "./rows.js";
import { timingButton } from "./timing.js";

export function showSlots(history) {
  const { model, slots, viewer } = history;
  const lanes = Map.groupBy(bars(history), (bar) => bar.slot);
  const rows = slots.map((slot) => ({ ...slot, viewer, bars: lanes.get(slot.id) ?? [] }));
  showList(byId("slots"), rows, (slot) => slot.id, buildSlot);
  byId("no-slots").hidden = slots.length > 0;
  setText(byId("no-slots"), slots.length ? "" : describeAbsence(model));
}

/** Drawn from each request's own times where they tell, so that one which came and went between two frames shows too. */
function bars(history) {
  const timed = (request) => request && !history.interrupted.has(requestKey(request));
  const phases = [...history.ended.toReversed(), ...history.running].filter(timed).flatMap((request) => {
    const { slot, queue_ms, first_token_ms, age_ms } = request;
    const phase = (tone, from, to) => ({
      slot,
      tone,
      key: `${requestKey(request)} ${tone}`,
      title: identity(request),
      from: request.arrived + from / 1000,
      to: request.arrived + to / 1000,
    });
    const prefill = phase("prefill", queue_ms, first_token_ms ?? age_ms);
    return first_token_ms == null ? [prefill] : [prefill, phase("generating", first_token_ms, age_ms)];
  });
  const seen = history.spans
    .filter(({ tone, request }) => tone === "parked" || !timed(request))
    .map((span) => ({ ...span, key: `${span.from} ${span.tone}`, title: span.request ? identity(span.request) : "" }));
  return [...phases, ...seen]
    .filter((bar) => history.inWindow(bar.to))
    .map((bar) => ({ ...bar, from: history.position(bar.from), to: history.position(bar.to) }));
}

function activity({ state, held_tokens, next_turn, request }) {
  if (!request && next_turn) return `keeps ${count(held_tokens)} tokens · next turn ${next_turn}`;
  if (!request && state !== "idle") return `${state} · holds ${count(held_tokens)} tokens`;
  if (!request) return held_tokens ? `keeps ${count(held_tokens)} tokens` : "empty";
  const { prompt_tokens, cached_tokens, generated_tokens, generated_per_second, draft_acceptance } = request;
  if (state === "parked") return `parked after ${count(generated_tokens)} tokens`;
  if (state === "prefill") {
    return `prefill ${percent(request.progress)} of ${count(prompt_tokens)} · ${count(cached_tokens)} cached`;
  }
  const drafts = draft_acceptance == null ? "" : ` · drafts ${percent(draft_acceptance)}`;
  return `${count(generated_tokens)} generated · ${count(generated_per_second)} tok/s${drafts}`;
}

function buildSlot({ id }) {
  const [label, note, doing] = [callerLabel(), element("span.quiet"), element("div.quiet")];
  const timing = timingButton();
  const who = element("div.who", element("div", label.node, " ", note, timing.node), doing);
  const lane = element("div.lane");
  const cancel = cancelButton();
  const node = element("li", element("span.id", id), who, lane, cancel.node);
  return {
    node,
    update(slot) {
      const { request } = slot;
      node.className = `slot ${slot.state}`;
      who.title = request ? identity(request) : "";
      label.show(request);
      const nobody = slot.state === "idle" ? "Idle" : slot.viewer.admin ? "Busy" : "Another key";
      setText(note, request ? `${request.dialect} · ` : nobody);
      setText(doing, activity(slot));
      showList(lane, slot.bars, (bar) => bar.key, buildBar);
      timing.aim(request);
      cancel.aim(request);
    },
  };
}

function buildBar({ tone, title }) {
  const node = Object.assign(element(`i.${tone}`), { title });
  return {
    node,
    update({ from, to }) {
      node.style.right = percentOf(1 - to, 1);
      node.style.width = percentOf(Math.max(0, to - from), 1);
    },
  };
}
