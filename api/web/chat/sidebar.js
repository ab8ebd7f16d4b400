// The list of conversations: searching, renaming, exporting and deleting. On a narrow screen it is a drawer.

import { button, byId, element, iconButton, setText, showList } from "../dom.js";
import { mentions, titleOf, unfinishedReply } from "./conversation.js";
import { exportAll, exportMarkdown, importFrom } from "./exporting.js";
import { conversations, save } from "./store.js";
import { stop } from "./turns.js";

/** Older ones are found by searching. */
const MOST_LISTED = 300;

let openId = null;
let renamed = null;

export function startSidebar() {
  byId("search").addEventListener("input", () => showSidebar(openId));
  byId("export-all").addEventListener("click", exportAll);
  byId("import").addEventListener("click", () => byId("import-file").click());
  byId("import-file").addEventListener("change", ({ target }) => {
    importFrom(target.files[0]);
    target.value = "";
  });
  byId("close-rename").addEventListener("click", () => byId("rename-dialog").close());
  byId("rename-form").addEventListener("submit", (event) => {
    event.preventDefault();
    save(renamed, { title: byId("new-title").value.trim() });
    byId("rename-dialog").close();
  });
  startDrawer();
}

function startDrawer() {
  byId("open-sidebar").addEventListener("click", () => setDrawer(true));
  byId("chat").addEventListener("click", ({ target }) => {
    // The conversation is inert behind the drawer, so a click on it lands on the view itself.
    if (target === byId("chat") || target.closest("#conversations a")) setDrawer(false);
  });
  byId("sidebar").addEventListener("keydown", (event) => {
    if (event.key !== "Escape") return;
    event.stopPropagation();
    setDrawer(false);
  });
  matchMedia("(max-width: 820px)").addEventListener("change", () => setDrawer(false));
}

function setDrawer(open) {
  if (open === byId("conversation").inert) return;
  byId("chat").classList.toggle("drawer", open);
  byId("conversation").inert = open;
  byId("open-sidebar").ariaExpanded = open;
  if (open) byId("sidebar").querySelector("a, button").focus();
  else byId("open-sidebar").focus();
}

export function showSidebar(id) {
  openId = id;
  const words = byId("search").value.toLowerCase().split(/\s+/).filter(Boolean);
  const found = [...conversations.values()].filter((conversation) => mentions(conversation, words));
  found.sort((a, b) => b.updated - a.updated);
  showList(byId("conversations"), found.slice(0, MOST_LISTED), (conversation) => conversation.id, buildRow);
  setText(byId("no-conversations"), note(found.length, words));
  byId("export-all").disabled = !conversations.size;
}

function note(found, words) {
  if (found > MOST_LISTED) return "Search to find older ones.";
  if (found) return "";
  return words.length ? "No conversation has these words." : "No conversations yet.";
}

function buildRow(conversation) {
  const link = Object.assign(element("a.clip"), { href: `#/chat/${conversation.id}`, dir: "auto" });
  const tools = element(
    "span.tools",
    iconButton("edit", "Rename", () => askForTitle(conversation)),
    iconButton("export", "Export as Markdown", () => exportMarkdown(conversation)),
    iconButton("delete", "Delete", remove),
  );
  const undo = button("button", "Undo", bringBack);
  const node = element("li", link, tools, undo);

  function remove() {
    stop(conversation);
    save(conversation, { deleted: Date.now() });
    undo.focus();
  }

  function bringBack() {
    save(conversation, { deleted: null });
    link.focus();
  }

  return {
    node,
    update() {
      const deleted = Boolean(conversation.deleted);
      const title = titleOf(conversation);
      setText(link, title);
      link.title = title;
      link.inert = deleted;
      link.ariaCurrent = conversation.id === openId ? "page" : null;
      node.classList.toggle("deleted", deleted);
      node.classList.toggle("writing", Boolean(unfinishedReply(conversation)));
      tools.hidden = deleted;
      undo.hidden = !deleted;
      undo.ariaLabel = `Undo deleting ${title}`;
    },
  };
}

function askForTitle(conversation) {
  renamed = conversation;
  byId("new-title").value = titleOf(conversation);
  byId("rename-dialog").showModal();
  byId("new-title").select();
}
