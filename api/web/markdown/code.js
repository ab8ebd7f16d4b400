// A block of code, highlighted, with a button that copies it.

import { copyButton } from "../clipboard.js";
import { element, setText, showList } from "../dom.js";
import DOMPurify from "../vendor/dompurify.js";
import hljs from "../vendor/highlight.js";

const ALLOWED = { ALLOWED_TAGS: ["span"], ALLOWED_ATTR: ["class"], RETURN_DOM_FRAGMENT: true };
/** Code that still grows is highlighted in pieces, so that the work for a new token does not grow with it. */
const PIECE = /(?:[^\n]*\n){1,40}|[^\n]+/g;
/** Longer code stays plain, since highlighting it would hold up the page. */
const LONGEST_HIGHLIGHTED = 100_000;

export class CodeBlock {
  #language = element("span.language");
  #code = element("code");
  #copy = copyButton("Copy the code", () => this.#code.textContent);
  node = element("div.code", element("header", this.#language, this.#copy), element("pre", this.#code));
  #shown = {};

  /** `info` is what follows the opening fence, such as "python". */
  show(text, info = "", growing) {
    const shown = this.#shown;
    if (text === shown.text && info === shown.info && growing === shown.growing) return;
    this.#shown = { text, info, growing };
    const [language] = info.split(/[\s:{]/);
    setText(this.#language, language);
    const texts = growing ? (text.match(PIECE) ?? []) : [text];
    const pieces = texts.map((text, place) => ({ text, language, key: `${place} ${language} ${text}` }));
    showList(this.#code, pieces, (piece) => piece.key, buildPiece);
  }
}

function buildPiece({ text, language }) {
  if (!hljs.getLanguage(language) || text.length > LONGEST_HIGHLIGHTED) return { node: element("span", text) };
  const { value } = hljs.highlight(text, { language, ignoreIllegals: true });
  // The parser would drop white space that stands before the first element.
  return { node: DOMPurify.sanitize(`<span>${value}</span>`, ALLOWED).firstChild };
}
