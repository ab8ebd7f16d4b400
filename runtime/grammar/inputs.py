"""A custom tool's grammar, as the model must spell its text within a call: escaped in quotes, or bare before a marker.

llguidance's lexer never backs up, so the client's own lexemes would swallow half an escape or the closing marker. As
with GBNF, a grammar without recursion becomes one lexeme, and in any other each character is a lexeme of its own.
"""

import functools
import json
from collections.abc import Callable

from llguidance import LLMatcher, LLTokenizer, regex_to_lark

from runtime.grammar import expressions
from runtime.grammar.expressions import ExpressionPiece
from runtime.grammar.gbnf import is_acyclic, reachable
from runtime.grammar.lark import EMPTY, Rules, cause, either, literal, sequence, without
from runtime.request.prompts import InputGrammar

_CONTROLS = "".join(map(chr, range(32)))


def quoted(rules: Rules, grammar: InputGrammar, quote: str) -> str:
    """A string in `quote`s, with JSON's escapes. Raises ValueError."""

    def escape(character: str) -> str:
        return literal({quote: "\\" + quote, '"': '"' if quote != '"' else '\\"'}.get(character) or _json(character))

    def spell(piece: ExpressionPiece) -> str:
        if piece.kind == "character":
            return escape(piece.text)
        plain = rf"{_class(piece)} & /[^{quote}\\\x00-\x1f]/"
        matched = _ascii_in(_class(piece))
        special = [escape(character) for character in f"{quote}\\{_CONTROLS}" if character in matched]
        return either([f"({plain})", *special]) if special else _class(piece)

    text, regular = _translate(rules, grammar, spell)
    whole = sequence(literal(quote), text, literal(quote))
    return rules.lexeme(whole) if regular else whole


def unescaped(rules: Rules, grammar: InputGrammar, closing: str, padding: str = "") -> str:
    """Bare text, together with the `padding` and the marker `closing` that end it. Raises ValueError."""
    text, regular = _translate(
        rules, grammar, lambda piece: _class(piece) if piece.kind == "class" else literal(piece.text)
    )
    if regular:
        return rules.shortest(sequence(f"({text} & {without(literal(closing))})", literal(padding + closing)))
    return sequence(text, *map(literal, padding + closing))


def _json(character: str) -> str:
    return json.dumps(character, ensure_ascii=False)[1:-1]


def _class(piece: ExpressionPiece) -> str:
    return f"/{regex_to_lark(piece.text, '')}/"


@functools.lru_cache(maxsize=256)
def _ascii_in(regex: str) -> str:
    """The ASCII characters that a class has. Python's own regexes know fewer classes than llguidance's."""
    matcher = LLMatcher(LLTokenizer("byte"), f"start: {regex}", log_level=0)
    mask = matcher.compute_logit_bias()
    if matcher.is_error():
        raise ValueError(cause(matcher.get_error()))
    return "".join(chr(code) for code in range(128) if mask[code])


def _translate(rules: Rules, grammar: InputGrammar, spell: Callable[[ExpressionPiece], str]) -> tuple[str, bool]:
    """The name of the grammar's start, and whether that is a lexeme."""
    bodies = expressions.read(grammar)
    uses = reachable({name: [p.text for p in body if p.kind == "name"] for name, body in bodies.items()}, "start")
    regular = is_acyclic(uses)
    names = {name: rules.name().upper() if regular else rules.name() for name in uses}
    for name in uses:
        items: list[str] = []
        for piece in bodies[name]:
            if piece.kind != "sign":
                items.append(names[piece.text] if piece.kind == "name" else rules.lexeme(spell(piece)))
            elif piece.text in "|)" and (not items or items[-1] in "(|"):
                items += [EMPTY, piece.text]
            else:
                items.append(piece.text)
        rules.add(f"{names[name]}: {sequence(*items)} {EMPTY if not items or items[-1] == '|' else ''}")
    return names["start"], regular
