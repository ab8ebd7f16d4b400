"""Write the tables of docs/parameters.md from the parameters' types: `python -m tests.dialects.parameters_page`."""

import textwrap

import msgspec
from msgspec import inspect, structs

from runtime.request.params import RequestPlacement, SamplingParams
from runtime.request.reading import FIELDS, describe
from runtime.request.spellings import ALIASES, NO_EFFECT, UNSUPPORTED
from runtime.settings.reference import description
from runtime.settings.table import OPTIONS
from tests.support.server import ROOT

PAGE = ROOT / "docs/parameters.md"
MARK = "<!-- `python -m tests.dialects.parameters_page` writes the rest of this page. -->\n"
DEFAULTS = structs.asdict(SamplingParams()) | structs.asdict(RequestPlacement())


def meaning(name):
    return inspect.type_info(FIELDS[name]).extra_json_schema["description"]


def has_flag(name):
    """Whether docs/flags.md explains this parameter, under a flag of its name."""
    return any(description(option).startswith(meaning(name)) for option in OPTIONS)


def listed(names):
    text = ", ".join(f"`{name}`" for name in names)
    return textwrap.fill(text, 120)


def row(name):
    return f"| `{name}` | `{msgspec.json.encode(DEFAULTS[name]).decode()}` | {describe(name)} | {meaning(name)} |"


def aliases():
    for name in dict.fromkeys(ALIASES.values()):
        yield f"| `{name}` | {listed(alias for alias, field in ALIASES.items() if field == name)} |"


def current_page():
    rows = "\n".join(row(name) for name in FIELDS if not has_flag(name))
    alias_rows = "\n".join(aliases())
    tables = f"""
## Parameters that have a flag

[Flags](flags.md#defaults-for-requests) has their defaults and meanings, and `/openapi.json` their ranges.

{listed(filter(has_flag, FIELDS))}

## The others

| Name | Default | Takes | Meaning |
|---|---|---|---|
{rows}

## Aliases

If a request has several, the parameter's own name wins, and after that the alias that is listed first.

| Parameter | Aliases |
|---|---|
{alias_rows}

## Refused

Ignoring one of these would change the answer, so it is a 400 that says what to use instead. A value that asks for
nothing is accepted, such as `best_of: 1`. [Responses](responses.md) does take `previous_response_id`, `conversation`
and `background`.

{listed(sorted(UNSUPPORTED))}

## Accepted with no effect

These do not change an answer. The exceptions are `context_management` and `truncation` on [Responses](responses.md).
`store` decides [what is kept](storage.md#what-is-stored).

{listed(sorted(NO_EFFECT))}
"""
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + tables


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
