// A model's text as Markdown, drawn again as it grows.
//
// Three things keep a reply from running a script or fetching a picture, and each would be enough. The parser writes
// the reply's HTML as text and its pictures as links. The sanitiser lets through only the tags below. The page's
// content security policy allows neither.

import { element, showList } from "../dom.js";
import DOMPurify from "../vendor/dompurify.js";
import { Marked } from "../vendor/marked.js";
import { CodeBlock } from "./code.js";
import { escapeHtml } from "./escape.js";
import { mathSyntax, typeset } from "./math.js";

const ALLOWED = {
  ALLOWED_TAGS: [
    ...["p", "br", "hr", "h1", "h2", "h3", "h4", "h5", "h6", "blockquote", "ul", "ol", "li", "pre", "code"],
    ...["a", "em", "strong", "del", "span", "table", "thead", "tbody", "tr", "th", "td"],
  ],
  ALLOWED_ATTR: ["href", "title", "class", "align", "start"],
  RETURN_DOM_FRAGMENT: true,
};
/** A relative link would lead to one of the server's own routes. */
const LINK = /^(https?:\/\/|mailto:)/i;
/** The last block can grow, and can still turn out to belong to the one before it, as a list's next item does. */
const OPEN_BLOCKS = 2;

const marked = new Marked({
  breaks: true,
  extensions: mathSyntax,
  tokenizer: {
    // Without these two, HTML is ordinary text, and Markdown goes on inside it.
    html: () => undefined,
    tag(source) {
      // A table's cell has no other way to break a line.
      const [raw] = source.match(/^<br ?\/?>/i) ?? [];
      return raw ? { type: "br", raw } : undefined;
    },
  },
  renderer: {
    image: ({ href, text }) => `<a href="${escapeHtml(href)}">Picture: ${escapeHtml(text || href)}</a>`,
    checkbox: ({ checked }) => (checked ? "☑ " : "☐ "),
  },
});

export class Markdown {
  node = element("div.markdown");
  #text = "";
  #growing = false;
  /** The blocks that more text cannot change, and the text that they come from. They are not parsed again. */
  #settled = [];
  #settledText = "";

  /** While the text is `growing`, only its end is parsed. The last call parses it whole. */
  show(text, growing) {
    if (text === this.#text && growing === this.#growing) return;
    this.#text = text;
    this.#growing = growing;
    const blocks = this.#parse(text.replace(/\r\n?/g, "\n"));
    const items = blocks.map((token, place) => ({ token, place, growing: growing && place === blocks.length - 1 }));
    showList(this.node, items, ({ token, place }) => `${place} ${token.type}`, buildBlock);
  }

  #parse(text) {
    if (!this.#growing || !text.startsWith(this.#settledText)) {
      this.#settled = [];
      this.#settledText = "";
    }
    const tokens = lex(text.slice(this.#settledText.length));
    const fresh = tokens.filter(isBlock);
    const blocks = [...this.#settled, ...fresh];
    if (this.#growing && fresh.length > OPEN_BLOCKS) {
      const open = tokens.slice(tokens.indexOf(fresh.at(-OPEN_BLOCKS)));
      const openText = open.map((token) => token.raw).join("");
      if (text.endsWith(openText)) {
        this.#settled = blocks.slice(0, -OPEN_BLOCKS);
        this.#settledText = text.slice(0, -openText.length);
      }
    }
    return blocks;
  }
}

const isBlock = ({ type }) => type !== "space" && type !== "def";

function lex(text) {
  try {
    return marked.lexer(text);
  } catch {
    // A model that repeats ">" nests its quotations deeper than the parser's stack.
    return [{ type: "code", raw: text, text }];
  }
}

function buildBlock({ token }) {
  if (token.type === "code") {
    const code = new CodeBlock();
    return { node: code.node, update: ({ token, growing }) => code.show(token.text, token.lang, growing) };
  }
  const node = Object.assign(element(`div.${token.type}`), { dir: "auto" });
  let shownToken = null;
  let shownHtml = "";
  return {
    node,
    update({ token }) {
      if (token === shownToken) return;
      shownToken = token;
      const html = marked.parser([token]);
      if (html === shownHtml) return;
      shownHtml = html;
      patchChildren(node, render(html));
    },
  };
}

function render(html) {
  const fragment = DOMPurify.sanitize(html, ALLOWED);
  for (const link of fragment.querySelectorAll("a")) {
    if (LINK.test(link.getAttribute("href"))) Object.assign(link, { target: "_blank", rel: "noopener noreferrer" });
    else link.replaceWith(...link.childNodes);
  }
  for (const source of fragment.querySelectorAll("pre > code")) {
    const code = new CodeBlock();
    code.show(source.textContent.replace(/\n$/, ""), source.className.replace("language-", ""), false);
    source.parentElement.replaceWith(code.node);
  }
  for (const formula of fragment.querySelectorAll("span.formula")) typeset(formula);
  return fragment;
}

/** Changes only what differs, so that a long list is not laid out again and the reader's selection stays. */
function patchChildren(shown, wanted) {
  const before = [...shown.childNodes];
  const after = [...wanted.childNodes];
  for (const [place, node] of after.entries()) {
    const old = before[place];
    if (!old) shown.append(node);
    else if (old.isEqualNode(node)) continue;
    else if (isSameElement(old, node)) patchChildren(old, node);
    else old.replaceWith(node);
  }
  for (const old of before.slice(after.length)) old.remove();
}

function isSameElement(one, other) {
  return one.nodeType === Node.ELEMENT_NODE && one.cloneNode().isEqualNode(other.cloneNode());
}
