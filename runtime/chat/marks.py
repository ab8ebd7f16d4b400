"""Marks that travel through a template inside the client's text, and are taken out before it is tokenised.

A template joins its own text and the client's into one string. Two kinds of mark tell them apart afterwards: SHIELD
follows a client's character that could be part of a control token, and an end mark shows where a message ends.
A third, the file mark, stands for a picture or audio.
"""

import re
import string
from collections.abc import Collection, Iterable
from itertools import groupby
from typing import Any

# Printable, so that a template that writes a Python dict does not escape it. A client's own is written as LITERAL.
ESCAPE = "\u2bd1"
SHIELD = f"{ESCAPE};"
LITERAL = f"{ESCAPE}!"
END_MARK = re.compile(rf"{ESCAPE}(\d+);")
FILE_MARK = re.compile(rf"{ESCAPE}#(\d+);")

_TAG = re.compile(r"<[^<>\s'\"{}]+>|\[/?[A-Z_]+\]")
# Templates trim a message, and test whether it ends in a tag or a switch such as /nothink.
_SENSITIVE_END = re.compile(r"(?:\s|<[^<>\s]*>|/\w*think)*\Z")
_END_WINDOW = 64


class Shield:
    """Marks a client's strings so that no part of them can be, or can complete, one of `spellings`."""

    def __init__(self, spellings: Collection[str], source: str) -> None:
        # Every `<` or `[` is shielded, not only one that opens a whole spelling: a template can join two messages, or
        # cut a word out of one. The tags that the template looks for in messages, such as </think>, must stay whole.
        symbols = {spelling[0] for spelling in spellings if not spelling[0].isalnum() and not spelling[0].isspace()}
        tags = {tag for tag in _TAG.findall(source) if not any(s in tag or tag in s for s in spellings)}
        words = [spelling for spelling in spellings if spelling[0] not in symbols]
        # Each branch starts with a plain character, which lets the search skip the text in between.
        branches = [f"{re.escape(first)}(?!{_rests(tags, first)})" for first in symbols]
        branches += [f"{re.escape(first)}(?={_rests(words, first)})" for first in {word[0] for word in words}]
        self._openers = re.compile("|".join(branches) or "(?!)")
        self._completion = re.compile(rf"\s*(?={any_of(_completions(spellings, source))}(?!\w)).")

    def text(self, text: str) -> str:
        text = text.replace(ESCAPE, LITERAL)
        if found := self._completion.match(text):
            text = found[0] + SHIELD + text[found.end() :]
        return self._openers.sub(rf"\g<0>{SHIELD}", text)

    def value(self, value: Any) -> Any:
        """A copy of a JSON value, with its strings and keys shielded."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.value(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value


def _rests(words: Iterable[str], first: str) -> str:
    """Return a pattern for the remainder of each of `words` that starts with the character `first`."""
    return "|".join([re.escape(word[1:]) for word in words if word[0] == first] or ["(?!)"])


def _completions(spellings: Collection[str], source: str) -> set[str]:
    """What a string must start with to finish a control token that the template opens, as in `'<' ~ key ~ '>'`."""
    found = set()
    dangling: dict[str, bool] = {}
    for spelling in spellings:
        for cut in range(1, len(spelling) - len(spelling.lstrip(string.punctuation + "｜")) + 1):
            opening = spelling[:cut]
            if opening not in dangling:
                dangling[opening] = any(opening + end in source for end in "'\"{")
            if dangling[opening]:
                found.add(spelling[cut:].rstrip(string.punctuation + "｜"))
    return found - {""}


def end_mark(index: int) -> str:
    return f"{ESCAPE}{index};"


def file_mark(index: int) -> str:
    return f"{ESCAPE}#{index};"


def mark_end(text: str, index: int) -> str:
    """Put message `index`'s end mark into its text, where no template notices it. Blank text stays blank."""
    body = text.rstrip()
    ending = _SENSITIVE_END.search(body, max(0, len(body) - _END_WINDOW))
    at = ending.start() if ending else len(body)
    return text[:at] + end_mark(index) + text[at:] if at else text


def unmark(text: str, marker: str = "") -> str:
    """Remove all marks from a text. Each file mark becomes `marker`."""
    if ESCAPE not in text:
        return text
    text = END_MARK.sub("", text.replace(SHIELD, ""))
    return FILE_MARK.sub(lambda _: marker, text).replace(LITERAL, ESCAPE)


def any_of(words: Iterable[str]) -> str:
    """A pattern for the longest of `words`, as a trie: a vocabulary can have thousands that start alike."""
    return _trie(sorted(set(words))) or "(?!)"


def _trie(words: list[str]) -> str:
    branches: list[str] = [
        re.escape(first) + _trie([word[1:] for word in group])
        for first, group in groupby(words, key=lambda word: word[:1])
        if first
    ]
    if not branches:
        return ""
    if words[0] and len(branches) == 1:
        return branches[0]
    return f"(?:{'|'.join(branches)}){'' if words[0] else '?'}"
