"""Replies as Markdown."""

from types import SimpleNamespace

import pytest

from tests.operations.page.browsing import converse, expect
from tests.operations.page.conftest import OTHER_MACHINE

pytestmark = pytest.mark.slow

CODE = 'def f(x):\n\treturn "<b>" + x  # & so on'
RICH = f"""# Title

Some **bold** text and [a link](https://example.com/a).

```python
{CODE}
```

| a | b |
|---|--:|
| $x_1$ | one<br>two |

1. First

   ```sh
   echo "$HOME"
   ```

2. Second, \\(y^2\\)

$$
\\frac{{1}}{{2}}
- z
$$

> The end.
"""
PROSE = [
    "It costs $5 and $10, or $3-$4.",
    "US$ 5 or CA$ 7",
    "From $ 5 to $ 10, or R$ 20 - R$ 30.",
    "Entre 5 $ et 10 $ par mois.",
    "Soit 5$/mois ou 50$/an.",
    "It is $5 a month or 50$ a year.",
    "Price ($) and cost ($)",
    "Rated $$ or $$$, never $$$$.",
    "Set $HOME/$USER.",
    "Use $(pwd)/$(date) or ${A}/${B}.",
    "List<String> & a<b",
]
FORMULAS = ["$5$", "$ x $", "$2x + 1$", "$ 3 ab = c $", "$O(n log n)$", r"$5 \text{ or } 6$", "$[0, 1)$", "$$ab$$"]
# Feeds a text to the page's own class, a few characters at a time, and counts what the libraries are given.
STREAM = """async ([text, step]) => {
    const { Markdown } = await import("./ui/markdown/markdown.js");
    const { Lexer } = await import("./ui/vendor/marked.js");
    const { default: purify } = await import("./ui/vendor/dompurify.js");
    const most = { parsed: 0, sanitised: 0 };
    const [lex, sanitize] = [Lexer.prototype.lex, purify.sanitize];
    Lexer.prototype.lex = function (source) {
        most.parsed = Math.max(most.parsed, source.length);
        return lex.call(this, source);
    };
    purify.sanitize = (html, options) => {
        most.sanitised = Math.max(most.sanitised, html.length);
        return sanitize(html, options);
    };
    const [streamed, whole] = [new Markdown(), new Markdown()];
    for (let end = step; end < text.length + step; end += step) streamed.show(text.slice(0, end), true);
    const growing = { ...most, text: streamed.node.textContent };
    streamed.show(text, false);
    whole.show(text, false);
    return { ...growing, same: streamed.node.isEqualNode(whole.node), wholeText: whole.node.textContent };
}"""


def pasted(page):
    page.locator("#message").fill("")
    page.keyboard.press("ControlOrMeta+V")
    return page.locator("#message")


@pytest.mark.parametrize("host", ["127.0.0.1", OTHER_MACHINE])
def test_a_reply_has_tables_mathematics_and_code_that_can_be_copied(server, visit, host):
    page = visit(SimpleNamespace(url=f"http://{host}:{server.port}"))
    assert page.evaluate("isSecureContext") == (host != OTHER_MACHINE)
    reply = converse(page, RICH)
    expect(reply.locator("h1")).to_have_text("Title")
    expect(reply.get_by_role("link")).to_have_attribute("rel", "noopener noreferrer")
    expect(reply.locator(".hljs-keyword")).to_have_text(["def", "return"])
    expect(reply.locator("td math msub, td br, li math msup, .display mfrac")).to_have_count(4)
    for number, code in enumerate([CODE, 'echo "$HOME"']):
        reply.get_by_role("button", name="Copy the code").nth(number).click()
        expect(pasted(page)).to_have_value(code)
    reply.get_by_role("button", name="Copy the reply").click()
    expect(pasted(page)).to_have_value(RICH)


def test_a_reply_runs_no_script_and_fetches_nothing(server, visit):
    page = visit(server)
    markup = ["<script>alert(1)</script>", "<img src=/props onerror=alert(1)>", "<style>*{color:red}</style>"]
    links = ["[a](javascript:alert(1))", "[b](/props?model=x)", "[c](data:text/html,x)", "![d](/health)"]
    pictures = ['![e" onclick="x](https://example.com/e.png)', r"$\includegraphics{/health}$", r"$\href{/health}{f}$"]
    reply = converse(page, "\n\n".join([*markup, *links, *pictures, '```"><img src=x>\ng\n```'])).locator("> .markdown")
    for text in markup:
        expect(reply).to_contain_text(text)
    expect(reply.locator("script, img, style, mglyph, [onclick], [src]")).to_have_count(0)
    assert server.http.get("/").headers["X-DNS-Prefetch-Control"] == "off"
    expect(reply.locator("[href]:not(use)")).to_have_text(['Picture: e" onclick="x'])


def test_dollars_and_angle_brackets_in_prose_stay_text(server, visit):
    page = visit(server)
    assert [page.evaluate(STREAM, [text, 1])["wholeText"].strip() for text in PROSE] == PROSE
    reply = converse(page, " and ".join(FORMULAS))
    expect(reply.locator("math")).to_have_count(len(FORMULAS))
    assert page.evaluate(STREAM, [">" * 20_000 + " deep", 10**6])["wholeText"].strip().endswith("deep")


@pytest.mark.parametrize("step", [1, 7])
def test_a_reply_that_came_in_pieces_looks_as_it_would_whole(server, visit, step):
    found = visit(server).evaluate(STREAM, [(RICH + "\nText\n===\n\n- a\n\n- b\r\n\r\n") * 2, step])
    assert found["same"]
    assert found["text"] == found["wholeText"]


def test_the_work_for_a_token_does_not_grow_with_the_reply(server, visit):
    page = visit(server)
    prose = page.evaluate(STREAM, [(RICH + "\n") * 200, 100])
    assert prose["same"]
    assert prose["parsed"] < 400
    code = page.evaluate(STREAM, ["```python\n" + (CODE + "\n") * 1000, 200])
    assert code["same"]
    assert code["sanitised"] < 10_000
