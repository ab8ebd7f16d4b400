// From a file that was chosen, pasted or dropped to an attachment. A file is known by its bytes, not by its name.

import { element, icon, iconButton } from "../dom.js";
import { size } from "../format.js";
import { viewer } from "../viewer.js";
import { newId } from "./conversation.js";
import { readFile, saveFile } from "./store.js";

/** Each picture is sent again with every message, so a larger one is scaled down. */
const LARGEST_PICTURE_BYTES = 3 * 2 ** 20;
const SCALED_PIXELS = 2048 * 2048;
const JPEG_QUALITY = 0.9;
const BASE64_GROWTH = 4 / 3;
/** How the formats that the server reads begin. */
const PICTURES = {
  "image/png": /^.PNG/s,
  "image/jpeg": /^\xff\xd8\xff/,
  "image/gif": /^GIF8[79]a/,
  "image/webp": /^RIFF.{4}WEBP/s,
  "image/bmp": /^BM.{4}\0{4}/s,
  "image/avif": /^.{4}ftypavi[fs]/s,
  "image/heic": /^.{4}ftyp(hei[cx]|mif1)/s,
};

/** Stores the file, and returns `{id, name, kind, size}`. Throws why it cannot be sent. */
export async function attachmentFrom(file, { sees }) {
  if (!file.size) throw new Error(`${file.name} is empty.`);
  const { kind, blob } = await prepare(file, sees);
  checkSize(file.name, blob);
  const attachment = { id: newId(), name: file.name, kind, size: blob.size };
  await saveFile(attachment.id, await dataUrl(blob));
  return attachment;
}

async function prepare(file, sees) {
  const head = String.fromCharCode(...new Uint8Array(await file.slice(0, 16).arrayBuffer()));
  const typed = (type) => new Blob([file], { type });
  const pictureType = Object.keys(PICTURES).find((type) => PICTURES[type].test(head));
  if (pictureType) {
    if (!sees) throw new Error(`${file.name} is a picture, and this model does not take pictures.`);
    return { kind: "picture", blob: await fitPicture(file.name, typed(pictureType)) };
  }
  if (head.startsWith("%PDF-")) return { kind: "pdf", blob: typed("application/pdf") };
  checkSize(file.name, file);
  return { kind: "text", blob: new Blob([await readText(file, head)], { type: "text/plain" }) };
}

function checkSize(name, blob) {
  if (blob.size * BASE64_GROWTH < viewer.max_body_size) return;
  const most = size(viewer.max_body_size / BASE64_GROWTH);
  throw new Error(`${name} is too large: a conversation's files may have ${most} together (--max-body-size).`);
}

async function readText(file, head) {
  const encoding = { "\xff\xfe": "utf-16le", "\xfe\xff": "utf-16be" }[head.slice(0, 2)] ?? "utf-8";
  try {
    const text = new TextDecoder(encoding, { fatal: true }).decode(await file.arrayBuffer());
    if (!text.includes("\0")) return text;
  } catch {
    // It gets the same answer as a file with a NUL.
  }
  throw new Error(`${file.name} is not a picture, a PDF or text in UTF-8. If it is text, save it as UTF-8.`);
}

async function fitPicture(name, blob) {
  const bitmap = await createImageBitmap(blob).catch(() => null);
  // Few browsers can read HEIC, but the server can.
  if (!bitmap && blob.type === "image/heic") return blob;
  if (!bitmap) throw new Error(`${name} is a picture that is damaged, or too large for the browser.`);
  try {
    return blob.size > LARGEST_PICTURE_BYTES ? await scaledDown(bitmap) : blob;
  } finally {
    bitmap.close();
  }
}

function scaledDown(bitmap) {
  const scale = Math.min(1, Math.sqrt(SCALED_PIXELS / (bitmap.width * bitmap.height)));
  const canvas = new OffscreenCanvas(Math.ceil(bitmap.width * scale), Math.ceil(bitmap.height * scale));
  const context = canvas.getContext("2d");
  // JPEG has no transparency.
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.convertToBlob({ type: "image/jpeg", quality: JPEG_QUALITY });
}

function dataUrl(blob) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(blob);
  });
}

/** An item of a list of attachments. With `remove`, it has a button that calls that. */
export function attachmentItem({ id, name, kind, size: bytes }, remove) {
  const label = element("span.file", icon("file"), element("span.clip", name), element("span.quiet", size(bytes)));
  const node = Object.assign(element("li", label), { title: name });
  if (remove) node.append(iconButton("close", `Remove ${name}`, remove));
  if (kind === "picture") {
    const picture = Object.assign(element("img"), { alt: name, onload: () => label.replaceWith(picture) });
    readFile(id).then((url) => url && (picture.src = url));
  }
  return node;
}
