"""Whether a finished call fits its tool's whole schema, including the keywords that no grammar can hold it to."""

import contextlib
import functools
import json
import re
from collections.abc import Callable, Iterable, Iterator
from fractions import Fraction
from typing import Any

from jsonschema import Draft7Validator, Draft202012Validator, ValidationError, validators
from llguidance import LLMatcher, LLTokenizer
from referencing import Registry
from referencing.exceptions import Unresolvable

from runtime.grammar.lark import LIMITS
from runtime.grammar.schemas import Schema, json_rule, prepare, rewrite
from runtime.output.references import resolve
from runtime.output.schema_types import own_types, type_of

# As jsonschema calls it: with the validator, the keyword's value, the instance and the schema around the keyword.
_Keyword = Callable[[Any, Any, Any, Schema], Iterable[ValidationError] | None]
_MEANINGLESS = (TypeError, ValueError, AttributeError, ArithmeticError, Unresolvable, re.error)
_BYTES = LLTokenizer("byte")
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"([01]\d|2[0-3]):[0-5]\d(:([0-5]\d|60)(\.\d+)?)?(Z|[+-]\d\d:\d\d)?"
# Validators differ on these formats, and the grammars write only what all of them take. A call that no grammar has held
# to its format must not fail for what its tool may accept, such as a URL with an umlaut. So only the outline counts.
_OUTLINES = {
    "date-time": f"{_DATE}[T ]{_TIME}",
    "duration": r"[+-]?P[\d.,YMWDTHS]+",
    "email": r".+@[^@\s]+",
    "hostname": r"[\w.-]+",
    "ipv6": r"[\da-f]*:[\da-f:.]+(%.+)?",
    "time": _TIME,
    "uri": r"[a-z][a-z\d+.-]*:.*",
}


def misfit(schema: Schema, arguments: str) -> str:
    """Say how the arguments break the schema, or return "" if they fit. No value is quoted."""
    try:
        root = rewrite(schema, _in_one_dialect)
        keywords = _KEYWORDS | {"$ref": functools.partial(_reference, root)}
        checker = validators.extend(Draft202012Validator, {name: _lenient(each) for name, each in keywords.items()})
        # The default registry would fetch a reference to a URL.
        error = next(checker(root, registry=Registry()).iter_errors(json.loads(arguments)), None)
    except RecursionError:
        return "cannot be checked, since it or its schema is nested too deeply"
    except ValueError:
        return "cannot be checked, since it has a number with thousands of digits"
    if error is None:
        return ""
    return f"does not fit its schema: `{error.json_path[:200]}` breaks `{error.validator or 'false'}`"


def _in_one_dialect(node: Schema) -> Schema:
    """The grammars read every draft alike. jsonschema would leave our keywords behind for a draft that is named."""
    for name in ("minimum", "maximum"):
        exclusive = f"exclusive{name.title()}"
        # Draft 4 has a switch where later ones have the bound.
        if isinstance(node.get(exclusive), bool) and node.pop(exclusive) and name in node:
            node[exclusive] = node.pop(name)
    return {key: value for key, value in node.items() if key not in ("$schema", "$id")}


def _lenient(keyword: _Keyword) -> _Keyword:
    """Allow OpenAPI's `nullable`, and pass over a keyword that cannot be read, such as a reference to nothing."""

    def check(validator: Any, value: Any, instance: Any, schema: Schema) -> Iterator[ValidationError]:
        if instance is not None or schema.get("nullable") is not True:
            with contextlib.suppress(*_MEANINGLESS):
                yield from keyword(validator, value, instance, schema) or ()

    return check


def _unless(fits: Callable[[Any, Any], bool]) -> _Keyword:
    """Make a keyword of a test, which takes the keyword's value and the instance."""
    return lambda _, value, instance, __: () if fits(value, instance) else [ValidationError("")]


def _reference(root: Schema, validator: Any, reference: Any, instance: Any, _: Schema) -> Iterator[ValidationError]:
    yield from validator.descend(instance, resolve(reference, root))


def _items(validator: Any, items: Any, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    draft = Draft7Validator if isinstance(items, list) else Draft202012Validator
    yield from draft.VALIDATORS["items"](validator, items, instance, schema)


def _required(validator: Any, keys: Any, instance: Any, schema: Schema) -> Iterator[ValidationError]:
    if isinstance(keys, list):
        yield from Draft202012Validator.VALIDATORS["required"](validator, keys, instance, schema)


def _has_type(names: Any, instance: Any) -> bool:
    is_whole = isinstance(instance, float) and instance.is_integer()
    return ("integer" if is_whole else type_of(instance)) in own_types({"type": names})


def _is_multiple(step: Any, number: Any) -> bool:
    """In decimals, as they were written. In floating point, 0.3 is no multiple of 0.1."""
    return type_of(number) not in ("integer", "number") or Fraction(str(number)) % Fraction(str(step)) == 0


def _has_pattern(pattern: Any, text: Any) -> bool:
    """A pattern means what it does in the grammar. Python reads those that no grammar can say, as with look-around."""
    if not isinstance(text, str):
        return True
    if (fits := _fits_grammar({"pattern": pattern}, text)) is not None:
        return fits
    # Python spells JavaScript's named groups otherwise.
    return re.search(re.sub(r"\(\?<(?=\w)", "(?P<", pattern), text, re.ASCII) is not None


def _has_format(name: Any, text: Any) -> bool:
    if not isinstance(text, str):
        return True
    if name not in _OUTLINES:
        return _fits_grammar({"format": name}, text) is not False
    if name == "date-time" and not _has_format("date", text[:10]):
        return False
    return re.fullmatch(_OUTLINES[name], text, re.IGNORECASE) is not None


def _fits_grammar(bound: Schema, text: str) -> bool | None:
    """Whether the grammar of a string with this bound allows the text. None if there is no such grammar."""
    if not (bound := prepare(bound)):
        return None
    matcher = LLMatcher(_BYTES, f"start: {json_rule(bound | {'type': 'string'})}", log_level=0, limits=LIMITS)
    if matcher.is_error():
        return None
    spelled = json.dumps(text, ensure_ascii=False).replace("\x7f", r"\u007f")
    return matcher.consume_tokens(list(spelled.encode(errors="replace"))) and matcher.is_accepting()


_KEYWORDS: dict[str, _Keyword] = {
    **Draft7Validator.VALIDATORS,
    **Draft202012Validator.VALIDATORS,
    "items": _items,
    "required": _required,
    "type": _unless(_has_type),
    "multipleOf": _unless(_is_multiple),
    "pattern": _unless(_has_pattern),
    "format": _unless(_has_format),
}
