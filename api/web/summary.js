// The headline figures, and the choice of model where there are several.

import { byId, element, setText, showList } from "./dom.js";
import { count, duration, percent } from "./format.js";

const busy = (slots) => slots.filter((slot) => slot.state !== "idle").length;

export function median(values) {
  const sorted = values.toSorted((a, b) => a - b);
  const middle = (sorted.length - 1) / 2;
  return sorted.length ? (sorted[Math.floor(middle)] + sorted[Math.ceil(middle)]) / 2 : null;
}

export function showSummary(history) {
  const { model, slots } = history;
  const { engine } = model;
  const facts = engine ? [engine.description, engine.devices.join(", "), `context ${count(engine.n_ctx)}`] : [];
  if (model.state !== "loaded") facts.push(model.state);
  if (engine?.restarts) facts.push(`engine restarts: ${engine.restarts}`);
  setText(byId("about"), [model.name, ...facts].filter(Boolean).join(" · "));

  const figures = [
    ["Busy slots", count(busy(slots)), `of ${slots.length}`],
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

export function showModels(models, chosen, choose) {
  byId("models").hidden = models.length < 2;
  const items = models.map((model) => ({ ...model, pressed: model.name === chosen }));
  showList(byId("models"), items, ({ name }) => name, ({ name }) => buildModel(name, choose));
}

function buildModel(name, choose) {
  const note = element("span.quiet");
  const node = element("button", name, note);
  node.addEventListener("click", () => choose(name));
  return {
    node,
    update({ state, engine, waiting, pressed }) {
      node.className = `clip ${{ loaded: "busy", unloaded: "idle" }[state] ?? "prefill"}`;
      node.ariaPressed = pressed;
      const doing = state === "loaded" && engine ? `${busy(engine.slots)} of ${engine.slots.length} busy` : state;
      setText(note, waiting ? `${doing}, ${count(waiting)} waiting` : doing);
    },
  };
}
