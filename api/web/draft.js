// The message that is being written: its text, its pictures, and what went wrong with it.

import { byId, element, setText, showList } from "./dom.js";

const TYPES = ["image/png", "image/jpeg", "image/webp", "image/gif", "image/bmp"];

const input = byId("message");
/** `{name, url}` */
let pictures = [];

export function startDraft() {
  const chooser = Object.assign(byId("files"), { accept: TYPES.join() });
  byId("attach").addEventListener("click", () => chooser.click());
  chooser.addEventListener("change", () => {
    attach([...chooser.files]);
    chooser.value = "";
  });
  input.addEventListener("paste", (event) => {
    const { files, types } = event.clipboardData;
    // An office program copies a picture of the text along with the text.
    if (!files.length || (types.includes("text/plain") && types.includes("text/html"))) return;
    event.preventDefault();
    attach([...files]);
  });
  // Anywhere on the page: the browser would otherwise leave it, and the chat with it, to show the file.
  document.addEventListener("dragover", (event) => event.dataTransfer.types.includes("Files") && event.preventDefault());
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    attach([...event.dataTransfer.files]);
  });
}

export const offerPictures = (offered) => (byId("attach").hidden = !offered);
export const showProblem = (message) => setText(byId("chat-problem"), message);
export const thumbnail = ({ name, url }) => Object.assign(element("img"), { src: url, alt: name });

/** Empties the draft and returns it as `{text, pictures}`, or null if nothing is in it. */
export function takeDraft() {
  if (!input.value.trim() && !pictures.length) return null;
  const draft = { text: input.value, pictures };
  input.value = "";
  setPictures([]);
  showProblem("");
  return draft;
}

/** Puts a draft back, in front of whatever has been written since. */
export function restoreDraft(draft) {
  input.value = [draft.text, input.value].filter(Boolean).join("\n");
  setPictures([...draft.pictures, ...pictures]);
}

async function attach(files) {
  if (byId("attach").hidden) return showProblem("This model does not take pictures.");
  const problems = [];
  for (const file of files) {
    try {
      const picture = await read(file);
      setPictures([...pictures, picture]);
    } catch {
      problems.push(`${file.name} cannot be read as a PNG, JPEG, WebP, GIF or BMP picture.`);
    }
  }
  showProblem(problems.join(" "));
  input.focus();
}

async function read(file) {
  if (!TYPES.includes(file.type)) throw new TypeError(file.type);
  (await createImageBitmap(file)).close();
  const reader = new FileReader();
  await new Promise((onload, onerror) => Object.assign(reader, { onload, onerror }).readAsDataURL(file));
  return { name: file.name, url: reader.result };
}

function setPictures(list) {
  pictures = list;
  showList(byId("pictures"), pictures, (picture) => picture, buildPicture);
}

function buildPicture(picture) {
  const button = Object.assign(element("button", thumbnail(picture)), { ariaLabel: `Remove ${picture.name}` });
  button.addEventListener("click", () => {
    setPictures(pictures.filter((other) => other !== picture));
    input.focus();
  });
  return { node: element("li", button) };
}
