"""The scenes in which a model writes a file out. A small model cannot edit, so each reply begins with the edit."""

import difflib
import time
from itertools import pairwise

from bench.client import Client, Figures, Messages, Reply, WrongAnswer, system, user

CODE = """\
def read_settings(path):
    with open(path, encoding="utf-8") as handle:
        lines = [line.strip() for line in handle if "=" in line]
    return dict(line.split("=", 1) for line in lines)


def total_price(items, tax_rate=0.2):
    subtotal = sum(item.price * item.quantity for item in items)
    return round(subtotal * (1 + tax_rate), 2)


class Stopwatch:
    def __enter__(self):
        self.started = time.monotonic()
        return self

    def __exit__(self, *error):
        self.elapsed = time.monotonic() - self.started


def chunks(values, size):
    for start in range(0, len(values), size):
        yield values[start:start + size]
"""
_FIRST_NAME = "read_settings"
_NEW_NAMES = ("load_settings", "parse_settings", "read_config", "load_options")
_TOKENS = 160


def _opening(text: str) -> dict[str, str]:
    return {"role": "assistant", "content": text}


async def _rewrite(client: Client, messages: Messages, **extra: object) -> Reply:
    reply = await client.chat(messages, _TOKENS, temperature=0, **extra)
    if difflib.SequenceMatcher(None, reply.text, CODE, autojunk=False).ratio() < 0.7:
        raise WrongAnswer(f"that is not the file: {reply.text!r}")
    return reply


async def edit(client: Client) -> Figures:
    """One user has a file written out again, greedy."""
    ask = user(f"```python\n{CODE}```\nWrite this file out again, unchanged, in full.")
    reply = await _rewrite(client, [ask, _opening(f"```python\ndef {_FIRST_NAME}(")])
    return {"edit": reply.tokens / (time.perf_counter() - reply.started)}


async def predicted(client: Client) -> Figures:
    """One user has a function renamed, and sends the old file as OpenAI's `prediction`."""
    ask = user(f"```python\n{CODE}```\nRename {_FIRST_NAME} to {_NEW_NAMES[0]}, and write the file out in full.")
    messages = [ask, _opening(f"```python\ndef {_NEW_NAMES[0]}(")]
    reply = await _rewrite(client, messages, prediction={"type": "content", "content": CODE})
    return {"predicted": reply.tokens / (time.perf_counter() - reply.started)}


async def rework(client: Client) -> Figures:
    """An agent edits one file in four turns, each a call that writes all of it."""
    history: Messages = [system("You change files by calling write_file with the whole new text.")]
    start, tokens, said = time.perf_counter(), 0, f"Here is tools.py:\n```python\n{CODE}```\n"
    for old, name in pairwise((_FIRST_NAME, *_NEW_NAMES)):
        history.append(user(f"{said}Rename {old} to {name}, and write the file out in full."))
        call = f'write_file("tools.py")\n```python\ndef {name}('
        tokens += (await _rewrite(client, [*history, _opening(call)])).tokens
        history.append(_opening(f"{call}{CODE.partition('(')[2]}```"))
        said = "The file was written. "
    return {"rework": tokens / (time.perf_counter() - start)}
