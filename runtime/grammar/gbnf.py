"""GBNF, llama.cpp's grammar notation, as llguidance's Lark.

GBNF matches character by character, while llguidance cuts text into lexemes greedily and never backs up: given the
lexeme `[a-z]+`, it can never get past `word "ing"`. Its own converter has that flaw. Two translations are exact: the
whole grammar as one lexeme, which is fast but cannot recurse, and every character as a lexeme of its own.
"""

import graphlib
import re
from collections.abc import Iterator
from typing import NamedTuple

from runtime.grammar.tokens import TokenTable

_LEXEME = re.compile(
    r"""(?P<space>\s+|\#[^\r\n]*)
      | (?P<rule>[\w-]+(?=\s*::=))\s*::=
      | (?P<name>[\w-]+)
      | "(?P<literal>(?:[^"\\]|\\.)*)"
      | \[(?P<chars>(?:[^\]\\]|\\.)*)\]
      | (?P<token>!?<[^<>\s]+>)
      | (?P<repeat>[*+?]|\{\s*\d+\s*(?:,\s*\d*\s*)?\})
      | (?P<sign>[()|.])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_CHARACTER = re.compile(r"\\x[0-9a-fA-F]{2}|\\u[0-9a-fA-F]{4}|\\U[0-9a-fA-F]{8}|\\.|.", re.DOTALL)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t"} | {sign: sign for sign in '\\"[]-'}
_TOKEN_IDS = re.compile(r"\[(\d+(?:-\d+)?(?:,\d+(?:-\d+)?)*)\]")
_MAX_NESTING = 25


class GbnfItem(NamedTuple):
    """`kind` is the name of a group of `_LEXEME`."""

    kind: str
    text: str


def gbnf_rules(source: str, rule: str, table: TokenTable | None) -> list[str]:
    """Lark rules that define `rule` as the grammar's root. Raises ValueError with the cause.

    Without a `table` the rules only serve to check the grammar, since the tokens that it names cannot be looked up.
    """
    bodies = _split_rules(source)
    if "root" not in bodies:
        raise ValueError("it has no rule named root")
    uses = reachable({name: [i.text for i in body if i.kind == "name"] for name, body in bodies.items()}, "root")
    regular = is_acyclic(uses) and not any(item.kind == "token" for name in uses for item in bodies[name])
    names = {name: f"{'G' if regular else 'g'}{number}" for number, name in enumerate(uses)}
    translation = _Translation(names, regular, table)
    rules = [f"{rule}: {names['root']}"]
    for name in uses:
        try:
            rules.append(f"{names[name]}: {translation.body(bodies[name])}")
        except ValueError as error:
            raise ValueError(f"in the rule {name}, {error}") from None
    return rules


def _lex(source: str) -> Iterator[GbnfItem]:
    position = 0
    while position < len(source):
        if not (found := _LEXEME.match(source, position)) or not (kind := found.lastgroup):
            line = source.count("\n", 0, position) + 1
            raise ValueError(f"cannot read {source[position : position + 20]!r} in line {line}")
        position = found.end()
        if kind != "space":
            yield GbnfItem(kind, found[kind])


def _split_rules(source: str) -> dict[str, list[GbnfItem]]:
    bodies: dict[str, list[GbnfItem]] = {}
    body = None
    for item in _lex(source):
        if item.kind == "rule":
            body = bodies[item.text] = []
        elif body is None:
            raise ValueError(f"expected `name ::=` at {item.text[:20]!r}")
        else:
            body.append(item)
    return bodies


def reachable(named: dict[str, list[str]], start: str) -> dict[str, list[str]]:
    """Of the rules in `named`, each with the rules that it names, those that `start` leads to."""
    uses: dict[str, list[str]] = {}
    pending = [start]
    while pending:
        if (name := pending.pop()) not in named:
            raise ValueError(f"the rule {name} is not defined")
        if name not in uses:
            uses[name] = named[name]
            pending += uses[name]
    return uses


def is_acyclic(uses: dict[str, list[str]]) -> bool:
    try:
        graphlib.TopologicalSorter(uses).prepare()
    except graphlib.CycleError:
        return False
    return True


class _Translation(NamedTuple):
    names: dict[str, str]
    regular: bool
    table: TokenTable | None

    def body(self, items: list[GbnfItem]) -> str:
        groups: list[list[list[str]]] = [[[]]]  # open groups, their alternatives, their items
        for item in items:
            sequence = groups[-1][-1]
            match item:
                case ("sign", "("):
                    if len(groups) > _MAX_NESTING:
                        raise ValueError(f"groups are nested more than {_MAX_NESTING} deep")
                    groups.append([[]])
                case ("sign", ")") if len(groups) > 1:
                    closed = groups.pop()
                    groups[-1][-1].append(f"({_alternatives(closed)})")
                case ("sign", "|"):
                    groups[-1].append([])
                case ("repeat", times) if sequence:
                    repeated = f"({sequence[-1]})" if sequence[-1][-1] in "*+?}" else sequence[-1]
                    sequence[-1] = repeated + "".join(times.split())
                case _:
                    sequence.append(self._atom(item))
        if len(groups) > 1:
            raise ValueError("a ( is not closed")
        return _alternatives(groups[0])

    def _atom(self, item: GbnfItem) -> str:
        match item:
            case ("name", name):
                return self.names[name]
            case ("literal", ""):
                return '""'
            case ("literal", text):
                characters = [_regex_character(spelling) for spelling in _CHARACTER.findall(text)]
                return f"/{''.join(characters)}/" if self.regular else f"(/{'/ /'.join(characters)}/)"
            case ("chars", text):
                return f"/[{_character_class(text)}]/"
            case ("sign", "."):
                return "/(?s:.)/"
            case ("token", text):
                return self._token(text)
        raise ValueError(f"{item.text} is out of place")

    def _token(self, text: str) -> str:
        spelling = text.removeprefix("!")
        if listed := _TOKEN_IDS.fullmatch(spelling[1:-1]):
            ids = listed[1]
        else:
            ids = str(self.table.token_id(spelling) if self.table else 0)
        if not text.startswith("!"):
            return f"<[{ids}]>"
        # "Any other token" does not let the reply end before its grammar does.
        ends = self.table.tokenizer.eos_tokens if self.table else []
        return f"<[^{','.join([ids, *map(str, ends)])}]>"


def _alternatives(sequences: list[list[str]]) -> str:
    return " | ".join(" ".join(sequence) or '""' for sequence in sequences)


def _character_class(text: str) -> str:
    parts = ["^"] if text.startswith("^") else []
    spellings = _CHARACTER.findall(text.removeprefix("^"))[::-1]
    if not spellings:
        raise ValueError("a character class is empty")
    while spellings:
        parts.append(_regex_character(spellings.pop()))
        if len(spellings) > 1 and spellings[-1] == "-":
            parts += [spellings.pop(), _regex_character(spellings.pop())]
    return "".join(parts)


def _regex_character(spelling: str) -> str:
    if len(spelling) > 2:
        code = int(spelling[2:], 16)
    elif len(spelling) == 1 or spelling[1] in _ESCAPES:
        code = ord(_ESCAPES[spelling[1]] if len(spelling) == 2 else spelling)
    else:
        raise ValueError(f"{spelling} is not an escape")
    return chr(code) if code < 128 and chr(code).isalnum() else f"\\x{{{code:x}}}"
