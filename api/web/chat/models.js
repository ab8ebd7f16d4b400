// The models that the chat can ask, and the menu that chooses one.

import { onNews } from "../connection.js";
import { byId, element, setText, showList } from "../dom.js";
import { sentence } from "../format.js";
import { get } from "../server.js";
import { viewer } from "../viewer.js";

/** The entries of /v1/models. Only those of a server with several models have a `status`. */
let models = [];
let onChange;

export async function startModels(listener) {
  onChange = listener;
  let known = "";
  onNews((frame) => {
    const states = JSON.stringify(frame?.models.map(({ name, state, failed }) => [name, state, failed]));
    if (states !== known) refreshModels();
    known = states;
  });
  window.addEventListener("focus", refreshModels);
  await refreshModels();
}

export async function refreshModels() {
  try {
    models = (await get("v1/models")).data;
    onChange();
  } catch {
    // The list stays as it was. The header says that the server does not answer.
  }
}

/** The entry of the model that a conversation asks. One that is no longer offered has only its `id`. */
export function modelOf({ settings }) {
  const chosen = models.find(({ id }) => id === settings.model);
  if (chosen) return chosen;
  if (settings.model && models.length !== 1) return { id: settings.model };
  const chatting = models.filter(({ id }) => !viewer.embedding_models.includes(id));
  return chatting.find(({ status }) => status?.value === "loaded") ?? chatting[0] ?? models[0];
}

/** Of a model that was never loaded this is not known, and the server will say so if it does not. */
export const maySee = (model) => model?.architecture?.input_modalities.includes("image") ?? true;

/** The model's sampling settings, or none if it would have to be loaded to tell. */
export async function defaultsOf(model) {
  if (!model?.meta) return {};
  const props = await get(`props?${new URLSearchParams({ model: model.id, autoload: false })}`).catch(() => null);
  return props?.default_generation_settings.params ?? {};
}

export function showModelMenu(conversation) {
  const model = modelOf(conversation);
  const listed = !model || models.includes(model) ? models : [...models, model];
  showList(byId("model"), listed, ({ id }) => id, ({ id }) => ({ node: element("option", id) }));
  byId("model").hidden = !model;
  byId("model").value = model?.id;
  setText(byId("model-state"), stateOf(model));
}

function stateOf(model) {
  if (!model || !models.length) return "";
  if (!models.includes(model)) return `${model.id} is no longer offered. Choose another model.`;
  const { value, failed, error } = model.status ?? {};
  if (failed) return sentence(`The last load of ${model.id} failed${error ? `: ${error}` : ""}`);
  if (value === "loading") return `${model.id} is loading.`;
  return value === "unloaded" ? `${model.id} is not loaded.` : "";
}
