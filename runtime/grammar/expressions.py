"""Reading a client's Lark grammar or regular expression down to single characters, which can then be respelled."""

import json
import re
from collections.abc import Iterator
from typing import Literal, NamedTuple

from runtime.request.prompts import InputGrammar


class ExpressionPiece(NamedTuple):
    """A rule's `name`, a `character`, a `class` as a regex for one character, or a `sign` of grouping or repeating."""

    kind: Literal["name", "character", "class", "sign"]
    text: str


_OPEN, _CLOSE = ExpressionPiece("sign", "("), ExpressionPiece("sign", ")")
_IGNORED = "%ignore"
_LARK = re.compile(
    r"""(?P<space>\s+|(?://|\#)[^\n]*|->\s*\w+)
      | %import[ \t]+common(?:\.(?P<single>\w+)(?:[ \t]*->[ \t]*(?P<alias>\w+))?|[ \t]*\((?P<several>[\w\s,]*)\))
      | (?P<ignore>%ignore)
      | [?!]{0,2}(?P<rule>[\w-]+)(?:\.-?\d+)?[ \t]*:
      | (?P<name>[A-Za-z_](?:\w|-(?!>))*)
      | (?P<first>"(?:[^"\\\n]|\\.)+")\s*\.\.\s*(?P<last>"(?:[^"\\\n]|\\.)+")
      | (?P<string>"(?:[^"\\\n]|\\.)*")(?P<any_case>i\b)?
      | /(?P<regex>(?:[^/\\]|\\.)+)/(?P<flags>[imsux]*)
      | ~\s*(?P<least>\d+)(?:\s*\.\.\s*(?P<most>\d+))?
      | (?P<sign>[()\[\]|*+?]|\{[\d,\s]+\})""",
    re.VERBOSE | re.ASCII,
)
_REGEX = re.compile(
    r"""\(\?(?P<flags>[ims]*)(?:-(?P<off>[ims]+))?(?P<scope>[:)])
      | (?P<open>\((?:\?P?<\w+>|(?!\?)))
      | (?P<sign>[)|])
      | (?P<repeat>[*+?]|\{\d+(?:,\d*)?\})\??
      | (?P<anchor>[$^]|\\[AZz])
      | (?P<set>\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]\\])*\]|\.
          | \\[pPxu]\{[^}]*\}|\\[pP].|\\x..|\\u....|\\U.{8}|\\[adDfnrsStvwW])
      | \\(?P<escaped>[^\w])
      | (?P<plain>[^\\(\[])""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_FLOAT = r"([0-9]+[eE][+-]?[0-9]+|([0-9]+\.[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?)"
_COMMON = {
    "DIGIT": "[0-9]",
    "HEXDIGIT": "[0-9a-fA-F]",
    "INT": "[0-9]+",
    "SIGNED_INT": "[+-]?[0-9]+",
    "DECIMAL": r"[0-9]+\.[0-9]*|\.[0-9]+",
    "FLOAT": _FLOAT,
    "SIGNED_FLOAT": f"[+-]?{_FLOAT}",
    "NUMBER": f"{_FLOAT}|[0-9]+",
    "SIGNED_NUMBER": f"[+-]?({_FLOAT}|[0-9]+)",
    "ESCAPED_STRING": r'"([^"\\\n]|\\.)*"',
    "LCASE_LETTER": "[a-z]",
    "UCASE_LETTER": "[A-Z]",
    "LETTER": "[a-zA-Z]",
    "WORD": "[a-zA-Z]+",
    "CNAME": "[_a-zA-Z][_a-zA-Z0-9]*",
    "WS_INLINE": r"[ \t]+",
    "WS": r"[ \t\f\r\n]+",
    "CR": r"\r",
    "LF": r"\n",
    "NEWLINE": r"(\r?\n)+",
    "SH_COMMENT": "#.*",
    "CPP_COMMENT": "//.*",
    "C_COMMENT": r"/\*([^*]|\*+[^*/])*\*+/",
    "SQL_COMMENT": "--.*",
}


def read(grammar: InputGrammar) -> dict[str, list[ExpressionPiece]]:
    """The rules of a grammar, which begins at "start". Raises ValueError with the cause."""
    if grammar.syntax == "regex":
        return {"start": _regex(grammar.definition)}
    bodies: dict[str, list[list[ExpressionPiece]]] = {}
    ignored: list[list[list[ExpressionPiece]]] = []
    body = None
    for found in _lex(_LARK, grammar.definition):
        if found["rule"]:
            if found["rule"] in bodies:
                raise ValueError(f"{found['rule']} is defined twice")
            body = bodies[found["rule"]] = []
        elif found["ignore"]:
            ignored.append(body := [])
        elif imported := found["single"] or found["several"]:
            for name in imported.replace(",", " ").split():
                if name not in _COMMON:
                    raise ValueError(f"there is no common.{name} to import")
                bodies[found["alias"] or name] = [_regex(_COMMON[name])]
        elif not found["space"]:
            if body is None:
                raise ValueError(f"expected `name:` at {found[0][:20]!r}")
            body.append(_item(found))
    return _joined(bodies, ignored)


def _joined(
    bodies: dict[str, list[list[ExpressionPiece]]], ignored: list[list[list[ExpressionPiece]]]
) -> dict[str, list[ExpressionPiece]]:
    """What is to be ignored may stand at the start, and after each terminal in a rule."""
    gap = [ExpressionPiece("name", _IGNORED)] if ignored else []
    rules: dict[str, list[ExpressionPiece]] = {}
    for name, items in bodies.items():
        rules[name] = []
        for item in items:
            terminal = len(item) > 2 or (item[0].kind == "name" and item[0].text.isupper())
            rules[name] += [_OPEN, *item, *gap, _CLOSE] if gap and terminal and not name.isupper() else item
    if ignored and "start" in rules:
        options = [piece for items in ignored for item in [[ExpressionPiece("sign", "|")], *items] for piece in item]
        rules[_IGNORED] = [_OPEN, *options[1:], _CLOSE, ExpressionPiece("sign", "*")]
        rules["start"] = [*gap, _OPEN, *rules["start"], _CLOSE]
    return rules


def _lex(lexeme: re.Pattern[str], source: str) -> Iterator[re.Match[str]]:
    position = 0
    while position < len(source):
        if not (found := lexeme.match(source, position)):
            raise ValueError(f"cannot read {source[position : position + 20]!r}")
        position = found.end()
        yield found


def _item(found: re.Match[str]) -> list[ExpressionPiece]:
    if found["name"]:
        return [ExpressionPiece("name", found["name"])]
    if found["regex"]:
        return _regex(found["regex"], found["flags"].replace("u", ""))
    if found["first"]:
        return _regex(f"[{_spelled(_string(found['first']))}-{_spelled(_string(found['last']))}]")
    if found["string"]:
        return _regex(_spelled(text), "i") if (text := _string(found["string"])) and found["any_case"] else _text(text)
    if found["least"]:
        return [ExpressionPiece("sign", f"{{{found['least']},{found['most'] or found['least']}}}")]
    signs = {"[": ["("], "]": [")", "?"]}.get(found["sign"], ["".join(found["sign"].split())])
    return [ExpressionPiece("sign", sign) for sign in signs]


def _text(text: str) -> list[ExpressionPiece]:
    return [_OPEN, *(ExpressionPiece("character", character) for character in text), _CLOSE]


def _string(quoted: str) -> str:
    as_json = re.sub(r"\\(x|.)", lambda escape: {"x": r"\u00", "'": "'"}.get(escape[1], escape[0]), quoted)
    try:
        return str(json.loads(as_json, strict=False))
    except ValueError:
        raise ValueError(f"the string {quoted[:40]} has an unknown escape") from None


def _spelled(text: str) -> str:
    return "".join(f"\\x{{{ord(character):x}}}" for character in text)


def _regex(source: str, flags: str = "") -> list[ExpressionPiece]:
    if "x" in flags:
        raise ValueError("the regex flag x is not supported")
    pieces, scopes = [_OPEN], [set(flags)]
    for found in _lex(_REGEX, source):
        if found["scope"] or found["open"]:
            changed = (scopes[-1] | set(found["flags"] or "")) - set(found["off"] or "")
            if found["scope"] == ")":
                scopes[-1] = changed
            else:
                scopes.append(changed)
                pieces.append(_OPEN)
        elif sign := found["sign"] or found["repeat"]:
            if sign == ")" and not scopes[:-1]:
                raise ValueError("a ) in a regex closes nothing")
            scopes = scopes[:-1] if sign == ")" else scopes
            pieces.append(ExpressionPiece("sign", sign))
        elif found["anchor"]:
            _check_anchor(found)
        elif (character := found["escaped"] or found["plain"]) and "i" not in scopes[-1]:
            pieces.append(ExpressionPiece("character", character))
        else:
            pieces.append(
                ExpressionPiece("class", f"(?{''.join(sorted(scopes[-1]))}:{found['set'] or _spelled(character)})")
            )
    if scopes[:-1]:
        raise ValueError("a ( in a regex is not closed")
    return [*pieces, _CLOSE]


def _check_anchor(found: re.Match[str]) -> None:
    """A regex must match all of its text, so an anchor at an end of it says nothing."""
    before, after = found.string[found.start() - 1 : found.start()], found.string[found.end() : found.end() + 1]
    if not (before in "(|:)" if found[0] in ("^", r"\A") else after in ")|"):
        raise ValueError(f"the anchor {found[0]} is not at an end of its regex")
