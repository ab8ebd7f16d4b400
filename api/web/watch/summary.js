// The headline figures.

import { byId, element, setText, showList } from "../dom.js";
import { count, duration, percent } from "../format.js";
import { busySlots } from "./models.js";

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return sorted.length ? (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2 : null;
}

export function showSummary(history) {
  const { model, slots } = history;
  const { engine } = model;
  const facts = engine ? [engine.description, engine.devices.join(", "), `context ${count(engine.n_ctx)}`] : [];
  if (engine?.restarts) facts.push(`engine restarts: ${engine.restarts}`);
  setText(byId("about"), [history.names.join(", "), ...facts].filter(Boolean).join(" · "));

  const figures = [
    ["Busy slots", count(busySlots(slots)), `of ${slots.length}`],
    ["Waiting", count(history.waiting), ""],
    ["Generating", count(history.rates.at(-1)?.generated), "tok/s"],
    ["First token", duration(median(history.firstTokens.map(([, ms]) => ms))), "median"],
    ["Prompt tokens cached", percent(model.cached_tokens, model.cached_tokens + model.evaluated_tokens), ""],
  ];
  showList(byId("summary"), figures, ([label]) => label, buildFigure);
}

function buildFigure([label]) {
  const [value, unit] = [element("b"), element("span.quiet")];
  return {
    node: element("div", element("dt.quiet", label), element("dd", value, unit)),
    update(figure) {
      setText(value, figure[1]);
      setText(unit, figure[2]);
    },
  };
}
