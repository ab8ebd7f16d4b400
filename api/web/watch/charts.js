// Three small charts over the last minute, each scaled to its own peak.

import { byId, element, setText, showList, svgElement } from "../dom.js";
import { count, duration } from "../format.js";

export function showCharts(history) {
  const rate = (name) => history.rates.map((sample) => [sample.time, sample[name]]);
  const speed = (value) => `${count(value)} tok/s`;
  const charts = [
    { title: "Generation", tone: "generating", points: rate("generated"), format: speed },
    { title: "Prefill", tone: "prefill", points: rate("evaluated"), format: speed },
    { title: "Time to first token", tone: "shared", points: history.firstTokens, format: duration, dots: true },
  ].map((chart) => ({ ...chart, points: chart.points.map(([time, value]) => [history.position(time), value]) }));
  showList(byId("charts"), charts, (chart) => chart.title, buildChart);
}

function buildChart({ title, tone, format, dots }) {
  const svg = svgElement("svg", { viewBox: "0 0 1000 100", preserveAspectRatio: "none", "aria-hidden": "true" });
  const [area, line] = [svgElement("path", { class: "area" }), svgElement("path", { class: dots ? "dots" : "" })];
  svg.append(area, line);
  const scale = element("span.quiet");
  return {
    node: element(`figure.${tone}`, element("figcaption", element("span", title), scale), svg),
    update({ points }) {
      const peak = Math.max(0, ...points.map(([, value]) => value));
      const places = points.map(([x, value]) => [(1000 * x).toFixed(1), (100 - (90 * value) / (peak || 1)).toFixed(1)]);
      const path = places.map((place, index) => (dots ? `M${place}h0` : `${index ? "L" : "M"}${place}`)).join("");
      line.setAttribute("d", path);
      area.setAttribute("d", path && !dots ? `${path}V100H${places[0][0]}Z` : "");
      setText(scale, peak ? `peak ${format(peak)}` : "");
    },
  };
}
