// Requests and tokens by key and model, over the chosen number of days.

import { byId, element, setText, showList } from "../dom.js";
import { count, percent } from "../format.js";
import { polled } from "../server.js";
import { viewer } from "../viewer.js";
import { tableRow } from "./rows.js";

const REFRESH_MS = 5000;
const DAY_SECONDS = 86_400;

const usage = polled(REFRESH_MS);

export function showUsage({ time }) {
  byId("usage-card").hidden = !viewer.usage;
  if (!viewer.usage) return;
  const from = new Date((time - (byId("period").value - 1) * DAY_SECONDS) * 1000).toISOString().slice(0, 10);
  const { value, error } = usage(`usage?from=${from}`);
  const rows = totals(value?.data ?? []);
  showList(byId("usage"), rows, (row) => JSON.stringify(row), buildRow);
  setText(byId("no-usage"), error?.message ?? (value && !rows.length ? "No request has ended in this time." : ""));
}

/** The days added up, the heaviest user first. */
function totals(days) {
  const groups = Map.groupBy(days, ({ key, model }) => JSON.stringify([key, model]));
  const rows = [...groups.values()].map((group) => {
    const sum = (name) => group.reduce((total, day) => total + day[name], 0);
    const [{ key, model }] = group;
    const [prompt, cached, generated] = ["prompt_tokens", "cached_tokens", "generated_tokens"].map(sum);
    return { key, model, requests: sum("requests"), prompt, cached, generated };
  });
  const computed = ({ prompt, cached, generated }) => prompt - cached + generated;
  return rows.sort((a, b) => computed(b) - computed(a));
}

function buildRow({ key, model, requests, prompt, cached, generated }) {
  const numbers = [count(requests), count(prompt), percent(cached, prompt), count(generated)];
  const node = tableRow(byId("usage"), [
    element("td.name", key ? element("span.key", key) : element("span.quiet", "unnamed")),
    element("td.name", model),
    ...numbers.map((text) => element("td.number", text)),
  ]);
  return { node };
}
