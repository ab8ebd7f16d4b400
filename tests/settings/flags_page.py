"""Write the tables of docs/flags.md from the table of options: `python -m tests.settings.flags_page`."""

import textwrap

from runtime.settings.foreign import FOREIGN
from runtime.settings.reference import default, description, usage
from runtime.settings.table import OPTIONS, SECTIONS
from tests.support.server import ROOT

PAGE = ROOT / "docs/flags.md"
MARK = "<!-- `python -m tests.settings.flags_page` writes the rest of this page. -->\n"


def code(text):
    return f"`{text}`" if text else ""


def supported():
    for section, title in SECTIONS.items():
        yield from ("", f"## {title}", "", "| flag | variable | default | meaning |", "|---|---|---|---|")
        for option in OPTIONS:
            if option.section is section:
                variables = " ".join(map(code, option.variables))
                yield f"| {code(usage(option))} | {variables} | {code(default(option))} | {description(option)} |"


def foreign(title, introduction, *, refused):
    yield from ("", f"## {title}", "", introduction, "")
    entries = [entry for entry in FOREIGN if entry.refused == refused]
    for reason in dict.fromkeys(entry.reason for entry in entries):
        names = [name for entry in entries if entry.reason == reason for name in entry.spellings if name[1] == "-"]
        text = f"- **{reason}:** {' '.join(map(code, names))}"
        yield from textwrap.wrap(text, 120, subsequent_indent="  ", break_on_hyphens=False)


def current_page():
    lines = [
        *supported(),
        *foreign(
            "Accepted with no effect",
            "None of these can change an answer. All but the first group log a warning that gives the reason.",
            refused=False,
        ),
        *foreign("Refused", "These stop the start, with the flag's name and the reason.", refused=True),
    ]
    return PAGE.read_text(encoding="utf-8").partition(MARK)[0] + MARK + "\n".join(lines) + "\n"


if __name__ == "__main__":
    PAGE.write_text(current_page(), encoding="utf-8")
