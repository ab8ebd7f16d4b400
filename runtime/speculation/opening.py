"""Putting a drafter's context to work beside the model's."""

from array import array
from collections.abc import Callable
from pathlib import Path

import msgspec
import xxhash

from runtime.cache.provenance import provenance_of
from runtime.errors import StartupError
from runtime.llama.batch import TokenRun
from runtime.llama.companion import Companion
from runtime.llama.context import Context, DecodeError
from runtime.llama.drafters import Drafter, DrafterKind
from runtime.llama.native import OutOfMemory, tells_of_no_memory
from runtime.llama.sizing import run_full_batch
from runtime.speculation.block import BlockDrafter
from runtime.speculation.draft_model import DraftModel
from runtime.speculation.guessing import Evaluated, Guesser, GuessRequest
from runtime.speculation.head import Assistant, Eagle, Head

_READING_STATES: dict[DrafterKind, Callable[[Context, Context], Guesser]] = {
    DrafterKind.HEAD: Head,
    DrafterKind.ASSISTANT: Assistant,
    DrafterKind.EAGLE: Eagle,
    DrafterKind.BLOCK: BlockDrafter,
}


class UnusableDrafter(StartupError):
    """libllama has loaded a drafter, and cannot run it."""


def start_guesser(drafter: Drafter, context: Context, target: Context, model_path: Path, n_slots: int) -> Guesser:
    """Try the drafter once. From then on, cells that it makes from hidden states go wherever the model's do."""
    if drafter.kind is DrafterKind.MODEL:
        run_full_batch(context)
        return DraftModel(context, n_slots, target.model.vocabulary)
    try:
        guesser = _READING_STATES[drafter.kind](context, target)
        cell_bytes = _try(guesser, target)
    except (DecodeError, StartupError) as error:
        kind = OutOfMemory if tells_of_no_memory(str(error)) else UnusableDrafter
        raise kind(f"cannot draft with {drafter.kind.value}: {error}") from None
    if drafter.mirrors:
        provenance = provenance_of(drafter.path or model_path, drafter.settings(target.model.settings), context)
        target.companion = Companion(context, xxhash.xxh3_128_digest(msgspec.json.encode(provenance)), cell_bytes)
    return guesser


def _try(guesser: Guesser, target: Context) -> int:
    """Take in a prompt and guess, then remove it all. Return how much a saved sequence of the drafter grows by a token.

    On a GPU the prompt fills a batch, for the reason that `run_full_batch` gives.
    """
    full = min(guesser.context.n_ubatch, target.n_ubatch, target.n_cells_per_sequence - 2)
    prompt = [0] * (full if guesser.context.model.devices else 1)
    target.decode([TokenRun(0, 0, prompt)])
    guesser.step([Evaluated(slot=0, position=0, row=0, following=prompt)], {})
    before = guesser.context.state_size(0)
    target.decode([TokenRun(0, len(prompt), [0], outputs=1)])
    reply = GuessRequest(job=0, tenant="", tokens=array("i", [*prompt, 0, 0]), length=min(2, guesser.longest))
    guesser.step([Evaluated(slot=0, position=len(prompt), row=0, following=[0])], {0: reply})
    cell_bytes = guesser.context.state_size(0) - before
    guesser.context.remove(0)
    target.remove(0)
    return cell_bytes
