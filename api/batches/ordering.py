"""The order in which a batch's lines run: those whose prompts begin alike stand together.

Sorting by the prompts would do that, but they are as large as the file. Each therefore gets a fingerprint, a short hash
for each piece of its text. Prompts that begin alike have fingerprints that begin alike.
"""

import binascii
import os
from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from api.dialects.wire import Json

# What decides a prompt's cells, in the order in which it does so. Each dialect has some of these fields.
_PROMPT_FIELDS = (
    "model",
    "cache_salt",
    "lora",
    "tools",
    "system",
    "instructions",
    "previous_response_id",
    "messages",
    "input",
    "prompt",
)
# About 16 tokens. A shared prefix that is shorter saves next to nothing.
_PIECE_BYTES = 64
_FEWEST_IN_BLOCK = 32
_MOST_IN_BLOCK = 96


def fingerprint(body: Json) -> bytes:
    hashes = bytearray()
    for text in _texts([body.get(name) for name in _PROMPT_FIELDS]):
        for start in range(0, len(text), _PIECE_BYTES):
            hashes += binascii.crc_hqx(text[start : start + _PIECE_BYTES], 0).to_bytes(2)
    return bytes(hashes)


def _texts(value: Any) -> Iterator[bytes]:
    """Each string stands alone, so that the id of a long document is never in one piece with a question about it."""
    match value:
        case str():
            yield value.encode()
        case dict():
            for name in sorted(value):
                yield from _texts(value[name])
        case [int(), *_] | int() | float():
            yield msgspec.json.encode(value)
        case list():
            for item in value:
                yield from _texts(item)


def blocks(lines: Iterable[tuple[int, str, bytes]]) -> Iterator[list[int]]:
    """Cut sorted lines, each a number, a model and a fingerprint, into blocks of numbers.

    A block has one model. It is what a replica takes at a time, and after it another batch of the key gets a turn. So
    it ends where neighbours share least.
    """
    numbers: list[int] = []
    shared: list[int] = []  # how much each of those lines has in common with the one before it
    last_model, last_print = "", b""
    for number, model, print_ in lines:
        if numbers and model != last_model:
            yield numbers
            numbers, shared = [], []
        numbers.append(number)
        shared.append(len(os.path.commonprefix([last_print, print_])))  # noqa: RUF071
        last_model, last_print = model, print_
        if len(numbers) > _MOST_IN_BLOCK:
            cut = min(range(_FEWEST_IN_BLOCK, len(numbers)), key=shared.__getitem__)
            yield numbers[:cut]
            numbers, shared = numbers[cut:], shared[cut:]
    if numbers:
        yield numbers
