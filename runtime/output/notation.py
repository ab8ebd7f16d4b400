"""The types that describe how a model writes tool calls and reasoning. The rows are in `runtime.output.syntaxes`.

A marker is literal text, spelled as the model was trained to write it, but for these holes:

    {name}   the tool's name again       {id}     a call id: letters and digits
    {index}  the call's number           {type}   a word of `Tags.type_names`
    {word}   any short word

Models of one family differ in their whitespace, so whitespace in and between markers is optional when reading.
"""

import re

from msgspec import Struct

HOLE = re.compile(r"\{(?:name|id|index|type|word)\}")


def is_plain(marker: str) -> bool:
    """Whether a marker is mere punctuation, which ordinary text has too."""
    return not any(map(str.isalpha, marker))


class Json(Struct, frozen=True):
    """The arguments are a JSON object."""


class Pythonic(Struct, frozen=True):
    """The arguments are `(key='text', other=True)`. Nested values are Python or JSON literals."""


class BareKeys(Struct, frozen=True):
    """The arguments are `{key:value,other:value}`, with unescaped strings between two `quote`s at any depth."""

    quote: str


class Tags(Struct, frozen=True, kw_only=True):
    """Each argument is `key_open KEY key_close padding VALUE padding value_close`.

    A string is bare and unescaped, and any other value is a JSON or Python literal. `type_names` gives the word that
    fills `{type}` for each JSON type; without it, only the tool's schema says whether `42` is a string.
    """

    key_open: str
    key_close: str
    value_close: str
    padding: str = ""
    type_names: dict[str, str] = {}
    escaped_keys: bool = False


class Envelope(Struct, frozen=True, kw_only=True):
    """Name and arguments are members of one JSON object. An id, if the model writes one, comes first or last."""

    name_key: str = "name"
    arguments_key: str = "arguments"
    id_key: str = ""
    id_first: bool = False


ArgumentStyle = Json | Pythonic | BareKeys | Tags | Envelope


class Syntax(Struct, frozen=True, kw_only=True):
    """`also` maps a marker to other spellings of it that models write, and that are read the same way."""

    also: dict[str, tuple[str, ...]] = {}

    def spellings(self, marker: str) -> tuple[str, ...]:
        return (marker, *self.also.get(marker, ())) if marker else ("",)


class ToolSyntax(Syntax, frozen=True, kw_only=True):
    """A section is `open CALL (separator CALL)* close`, and a call `call_open NAME name_close ARGUMENTS call_close`.

    An `Envelope` stands for name and arguments together.
    """

    open: str = ""
    call_open: str = ""
    name_close: str = ""
    arguments: ArgumentStyle
    call_close: str = ""
    separator: str = ""
    close: str = ""
    single: bool = False
    """The model ends its turn after one call."""
    leading: tuple[str, ...] = ()
    """The spellings of `opener` that only count at the start of a message."""
    reasoning: str | None = None
    """The reasoning syntax whose markers frame the calls. It applies when no other is named."""
    silent: tuple[str, ...] = ()
    """Markers that mean nothing and are dropped from the answer."""

    @property
    def opener(self) -> str:
        return self.open or self.call_open

    @property
    def openers(self) -> tuple[str, ...]:
        """Every spelling of `opener`, which unlike other markers may have some where it is empty."""
        return (self.opener, *self.also.get(self.opener, ()))

    @property
    def opens_like_text(self) -> bool:
        return is_plain(self.opener)

    @property
    def name_characters(self) -> str:
        """What the name of a tool that was not offered may consist of, as the inside of a character class."""
        return r"\w.\-/" if self.name_close.startswith(":") else r"\w.\-/:"

    def markers(self) -> list[str]:
        own = [*self.openers, self.call_open, self.name_close, self.call_close, self.separator, self.close]
        if isinstance(style := self.arguments, Tags):
            own += [style.key_open, style.key_close, style.value_close]
        elif isinstance(style, BareKeys):
            own.append(style.quote)
        return [spelling for marker in own for spelling in self.spellings(marker) if spelling]


class ReasoningSyntax(Syntax, frozen=True, kw_only=True):
    """A reply is `open REASONING close turn answer_open ANSWER answer_close`.

    With a `turn`, the reply is a series of messages, each after the first headed by it, and any may be reasoning.
    """

    open: str
    close: str
    turn: str = ""
    answer_open: str = ""
    answer_close: str = ""

    def markers(self) -> list[str]:
        own = (self.open, self.close, self.turn, self.answer_open, self.answer_close)
        return [spelling for marker in own for spelling in self.spellings(marker) if spelling]
