"""A sliding window whose cells have all but run out, as under load."""

from array import array

from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.scheduling.drafts import level_drafts
from runtime.settings.engine import EngineSettings
from tests.support.echo import DISTANCE

TEXT = array("i", [ord("A") + at % 26 for at in range(DISTANCE)])
UNEVEN = {0: 4, 1: 11}
FREE_CELLS = 12


def after_wrong_drafts(path, drafts):
    """What two sequences say next, once each has had a token and a draft evaluated, and the draft taken back."""
    settings = EngineSettings(threads=1)
    context = Context(Model(path, settings), settings, ContextShape(3 * DISTANCE, 3, DISTANCE, DISTANCE, 0, 1))
    assert context.decode([TokenRun(0, 0, TEXT)])
    # A fork shares the full-attention cells, but has a window of its own.
    window = context.save(0, partial=True)
    context.share(0, 1, DISTANCE)
    assert context.load(1, window, partial=True)
    assert context.decode([TokenRun(2, 0, TEXT[:-FREE_CELLS])])
    sizes = [1 + drafts.get(sequence, 0) for sequence in (0, 1)]
    assert context.decode([TokenRun(sequence, DISTANCE, TEXT[:size], size) for sequence, size in enumerate(sizes)])
    for sequence in (0, 1):
        context.remove(sequence, DISTANCE + 1)
    assert context.decode([TokenRun(sequence, DISTANCE + 1, TEXT[:1], 1) for sequence in (0, 1)])
    said = bytes(int(row.argmax()) for row in context.logits(2))
    context.close()
    return said


def test_a_rejected_draft_does_not_cost_the_windows_edge(echo_models):
    level = level_drafts(UNEVEN)
    assert level == {1: 11}
    assert after_wrong_drafts(echo_models["gemma3"], level) == b"CC"
    assert after_wrong_drafts(echo_models["gemma3"], UNEVEN) != b"CC", "libllama no longer needs level drafts"
