// Mathematics: finding TeX in Markdown, and showing it as MathML.

import temml from "../vendor/temml.js";
import { escapeHtml } from "./escape.js";

const BLOCK = /^ {0,3}(?:\$\$((?:(?!\$\$)[^])+)\$\$|\\\[((?:(?!\\\])[^])+)\\\]) *(?:\n|$)/;
const BLOCK_START = /\n {0,3}(?:\$\$|\\\[)/;
const INLINE_START = /\$|\\[([]/;
const INLINE_FORMS = [
  // "$$ or $$$" are ranges of prices.
  { pattern: /^\$\$(?!\$)((?:(?!\$\$)[^])+)\$\$(?!\$)/, display: true },
  { pattern: /^\\\[([^]+?)\\\]/, display: true },
  { pattern: /^\\\(([^]+?)\\\)/, display: false },
  // In "$5 and $10", "$ 5 or $ 7", "$HOME/$USER" and "$(pwd)/$(date)", the second sign begins a price or a variable.
  { pattern: /^\$(?!\s)((?:\\.|[^\\$\n`])+?)(?<!\s)\$(?![\w({$])/, display: false, mayBeProse: true },
  { pattern: /^\$ ((?:\\.|[^\\$\n`])+?) \$(?![\w$]| \d)/, display: false, mayBeProse: true },
];
const TEX_SIGN = /[\\^_={}+<>]/;
const WORD = /(?:^|\s)\p{L}{2,}(?:\s|$)/u;
/** The largest space or rule, in em and in points. */
const MAX_SIZE = [20, 200];

/** Whether this is the text between two signs of currency, as in "5 $ et 10 $" and "Price ($) and cost ($)". */
function isProse(text) {
  if (text.startsWith(")")) return true;
  return /^\d|\d$/.test(text) && WORD.test(text) && !TEX_SIGN.test(text);
}

function placeOf(pattern, source) {
  const place = source.search(pattern);
  return place < 0 ? undefined : place;
}

const renderer = ({ tex, display }) => `<span class="formula${display ? " display" : ""}">${escapeHtml(tex)}</span>`;

/** Extensions for marked. They leave the TeX as text in a `span.formula`, for `typeset`. */
export const mathSyntax = [
  {
    name: "blockMath",
    level: "block",
    start: (source) => placeOf(BLOCK_START, source),
    tokenizer(source) {
      const match = source.match(BLOCK);
      return match && { type: "blockMath", raw: match[0], tex: match[1] ?? match[2], display: true };
    },
    renderer,
  },
  {
    name: "inlineMath",
    level: "inline",
    start: (source) => placeOf(INLINE_START, source),
    tokenizer(source) {
      for (const { pattern, display, mayBeProse } of INLINE_FORMS) {
        const match = source.match(pattern);
        if (!match || (mayBeProse && isProse(match[1]))) continue;
        return { type: "inlineMath", raw: match[0], tex: match[1], display };
      }
    },
    renderer,
  },
];

/** Temml builds the elements itself. Without its `trust` option, it refuses the commands for links and pictures. */
export function typeset(formula) {
  const tex = formula.textContent;
  const displayMode = formula.classList.contains("display");
  try {
    temml.render(tex, formula, { displayMode, throwOnError: true, maxSize: MAX_SIZE });
  } catch {
    formula.textContent = tex;
    formula.classList.add("unreadable");
  }
}
