"""The table of options as people read it."""

import textwrap

from runtime.request.params import RANDOM_SEED
from runtime.settings.table import OPTIONS, SECTIONS, Option
from runtime.settings.values import SWITCH


def usage(option: Option) -> str:
    """A switch's "no" form is shown only where it changes the default."""
    spellings = option.spellings + (option.off_spellings if option.default is True else [])
    return f"{', '.join(spellings)} {option.kind.placeholder}".strip()


def description(option: Option) -> str:
    takes = option.kind.takes
    return f"{option.flag.help} O{takes[1:]}." if takes.startswith("one of") else option.flag.help


def default(option: Option) -> str:
    value = option.default
    if value is None:
        return ""
    if option.kind is SWITCH:
        return "on" if value else "off"
    if isinstance(value, tuple):
        return " ".join(entry.encode("unicode_escape").decode() for entry in value)
    if option.kind.placeholder == "BYTES":
        return f"{value / 2**20:g}M"
    if isinstance(value, float):
        return f"{value:g}"
    return "-1" if value == RANDOM_SEED else str(value)


def flags_help(width: int) -> str:
    lines = []
    for section, title in SECTIONS.items():
        lines.append(f"\n{title}:")
        for option in OPTIONS:
            if option.section is section:
                shown = f" Default: {default(option)}." if default(option) else ""
                text = f"{description(option)}{shown} [{option.variables[0]}]"
                lines += [
                    f"  {usage(option)}",
                    *textwrap.wrap(text, width, initial_indent=" " * 8, subsequent_indent=" " * 8),
                ]
    return "\n".join(lines)
