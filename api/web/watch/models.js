// The server's models: choosing the one to watch, and an admin's buttons that load and unload them.

import { connection } from "../connection.js";
import { byId, element, onSingleClick, setText, showList } from "../dom.js";
import { count, sentence } from "../format.js";
import { call } from "../server.js";
import { viewer } from "../viewer.js";
import { confirm } from "./confirm.js";

const TONES = { loaded: "busy", unloaded: "idle" };

export const busySlots = (slots) => slots.filter((slot) => slot.state !== "idle").length;
const serverIsUp = () => ["live", "draining"].includes(connection);

/** Why a model has no slots to show. */
export function describeAbsence({ state, failed, error, loads_on_request }) {
  if (connection === "stopped") return "The server has shut down.";
  if (connection === "lost") return "The server is not answering.";
  if (connection === "draining") return "The server is shutting down.";
  if (state === "loading") return "The model is loading.";
  if (error) return sentence(`The model failed to load: ${error}`);
  if (failed) return "The model failed to load. An admin can see why.";
  if (loads_on_request) return "This model loads on its first request.";
  return "This model is not loaded. The server runs with --no-models-autoload, so an admin has to load it.";
}

export function showModels(models, chosen) {
  byId("models").hidden = models.length < 2 && !viewer.admin;
  const items = models.map((model) => {
    const first = model.shares ?? model.name;
    const sharing = models.filter(({ name, shares }) => (shares ?? name) === first);
    return { ...model, sharing, isChosen: model.name === chosen };
  });
  showList(byId("models"), items, ({ name }) => name, buildModel);
}

function describeState({ state, failed, engine, shares, waiting }) {
  if (!serverIsUp()) return connection === "stopped" ? "stopped" : "unknown";
  let doing = failed ? "failed to load" : state;
  if (state === "loaded" && engine) doing = `${busySlots(engine.slots)} of ${engine.slots.length} busy`;
  if (state === "loaded" && shares) doing = `shares ${shares}`;
  return waiting ? `${doing}, ${count(waiting)} waiting` : doing;
}

function buildModel({ name }) {
  let model;
  const note = element("span.quiet");
  const link = element("a", element("span.name", name), note);
  link.href = `#/watch/${encodeURIComponent(name)}`;
  const toggle = Object.assign(element("button"), { hidden: !viewer.admin });
  onSingleClick(toggle, () => (model.state === "unloaded" ? load(name) : askToUnload(model)));
  const node = element("li", link, toggle);
  return {
    node,
    update(latest) {
      model = latest;
      const verb = model.state === "unloaded" ? "Load" : "Unload";
      node.className = model.failed ? "broken" : (TONES[model.state] ?? "prefill");
      link.ariaCurrent = model.isChosen;
      setText(note, describeState(model));
      setText(toggle, verb);
      toggle.ariaLabel = `${verb} ${name}`;
      toggle.disabled = connection !== "live";
    },
  };
}

async function load(name) {
  // Its panel will show the slots, or why the load failed.
  location.hash = `#/watch/${encodeURIComponent(name)}`;
  setText(byId("models-problem"), "");
  try {
    await call("POST", "models/load", { body: { model: name } });
  } catch (error) {
    setText(byId("models-problem"), `Could not load ${name}. ${sentence(error.message)}`);
  }
}

const requestsOf = ({ engine, waiting }) => waiting + (engine ? busySlots(engine.slots) + engine.queued : 0);

/** A model is unloaded under all of its names. */
function askToUnload({ name, sharing }) {
  const requests = sharing.reduce((sum, model) => sum + requestsOf(model), 0);
  confirm({
    title: "Unload this model?",
    subject: sharing.map((model) => model.name).join(", "),
    detail: requests
      ? `Requests that use it: ${count(requests)}. Those that do not end within --drain-timeout will fail.`
      : "No request is using it.",
    button: "Unload it",
    action: () => call("POST", "models/unload", { body: { model: name } }),
    explain: (error) => `Could not unload it. ${sentence(error.message)}`,
  });
}
