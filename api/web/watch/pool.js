// The KV pool as a tree of prefixes: a row for each slot, and one tall block for cells that several rows share.

import { byId, element, percentOf, setText, showList } from "../dom.js";
import { count, size } from "../format.js";

const LABELLED_SHARE = 0.25;

export function showPool({ model, slots }) {
  const { engine } = model;
  const segments = engine?.segments ?? [];
  const rows = orderRows(slots, segments);
  showList(byId("prefix-rows"), rows, (slot) => slot.id, (slot) => ({ node: element("span", slot.id) }));
  showList(byId("prefix-blocks"), blocks(rows, segments), (block) => block.key, buildBlock);

  const saved = segments.reduce((sum, { start, end, slots }) => sum + (end - start) * (slots.length - 1), 0);
  const sharing = saved ? `Sharing prefixes saves ${count(saved)} cells.` : "No two slots share a prefix now.";
  setText(byId("sharing"), sharing);
  byId("prefixes").ariaLabel = `The tokens that each slot holds. ${sharing}`;
  showList(byId("tiers"), engine ? tiers(engine) : [], (tier) => tier.name, buildTier);
  const bytes = engine?.shared_bytes;
  setText(byId("stored-once"), bytes ? `Sharing saves ${size(bytes)} in RAM and on disk.` : "");
}

/** Slots that share a prefix become neighbours, by sorting on the chain of segments that each one holds. */
function orderRows(slots, segments) {
  const chains = new Map(slots.map((slot) => [slot.id, []]));
  for (const segment of segments) for (const id of segment.slots) chains.get(id).push(segment.slots[0]);
  const text = ({ id }) => [...chains.get(id), id].join();
  return slots.toSorted((a, b) => text(a).localeCompare(text(b), "en", { numeric: true }));
}

function blocks(rows, segments) {
  const longest = Math.max(...segments.map((segment) => segment.end));
  const rowOf = new Map(rows.map((slot, row) => [slot.id, row]));
  return segments.flatMap(({ start, end, slots }) => {
    const held = slots.map((id) => rowOf.get(id)).sort((a, b) => a - b);
    const shared = slots.length > 1;
    return runs(held).map(([row, height]) => ({
      key: `${start} ${row}`,
      tone: shared ? "shared" : rows[row].state === "idle" ? "kept" : "busy",
      label: shared && end - start > LABELLED_SHARE * longest ? `${count(end - start)} × ${slots.length}` : "",
      title: `Tokens ${count(start)} to ${count(end)}, held by slot ${slots.join(", ")}`,
      box: {
        left: percentOf(start, longest),
        width: percentOf(end - start, longest),
        top: percentOf(row, rows.length),
        height: percentOf(height, rows.length),
      },
    }));
  });
}

/** Ascending numbers as `[first, length]` of each unbroken run. */
function runs(numbers) {
  const found = [];
  for (const number of numbers) {
    const last = found.at(-1);
    if (last && last[0] + last[1] === number) last[1] += 1;
    else found.push([number, 1]);
  }
  return found;
}

function buildBlock() {
  const node = element("i");
  return {
    node,
    update({ tone, label, title, box }) {
      Object.assign(node, { className: tone, title });
      Object.assign(node.style, box);
      setText(node, label);
    },
  };
}

function tiers({ cells, cells_used, ram, disk }) {
  const store = (name, { bytes, budget }) => {
    const text = budget > 0 ? `${size(bytes)} of ${size(budget)}` : budget ? size(bytes) : "off";
    return { name, used: bytes, limit: Math.max(0, budget), text };
  };
  const pool = { name: "Pool", used: cells_used, limit: cells, text: `${count(cells_used)} of ${count(cells)} cells` };
  return [pool, store("RAM", ram), store("Disk", disk)];
}

function buildTier({ name }) {
  const [fill, note] = [element("i"), element("span.quiet.clip")];
  return {
    node: element("div.tier", element("span", name), element("div.meter", fill), note),
    update({ used, limit, text }) {
      fill.style.width = percentOf(used, limit);
      setText(note, text);
    },
  };
}
