"""The slot actor's promise to the scheduler: one output for each message, whatever goes wrong."""

from unittest import mock

import numpy as np
import pytest

from actors.engine.runner import ModelRunner
from actors.engine.slot import Slot, SlotConfig
from actors.engine.slot_messages import Admitted, Logits, Resume, Start, Stop
from runtime.errors import Fault
from runtime.llama.batch import TokenRun
from runtime.llama.context import Context
from runtime.llama.context_params import ContextShape
from runtime.llama.model import Model
from runtime.request.events import CacheReport
from runtime.scheduling.plan import BatchKind
from runtime.scheduling.state import GPU, JobState
from runtime.settings.engine import EngineSettings
from tests.support.jobs import make_job


@pytest.fixture
def context(echo_model):
    return Context(Model(echo_model, EngineSettings()), EngineSettings(), ContextShape(256, 1, 64, 64, 0, 1))


def test_a_failed_job_is_answered_and_the_slot_takes_the_next(context):
    slot = Slot(0, SlotConfig(
        context=context, n_ctx=256, context_shift=False, forced_max=32, draft_max=0, matchers=None,
        sampling=None, setup=None,
    ))  # fmt: skip
    beginning = [Start(make_job([65])), Resume(), Admitted(CacheReport())]
    states = [JobState.STARTING, JobState.ALLOCATING, JobState.DECODE]
    assert [slot.receive(message).state for message in beginning] == states
    context.decode([TokenRun(0, 0, slot.tokens(0, 1), outputs=1)])
    broken = slot.receive(Logits(np.full_like(context.logits(1), np.nan), (), 0.0))
    assert (broken.state, [event.fault for event in broken.events]) == (JobState.FINISHED, [Fault.INTERNAL])
    assert len(slot.sequence) == 1

    assert [slot.receive(message).state for message in beginning[:2]] == states[:2]
    stopped = slot.receive(Stop())
    assert (stopped.state, stopped.events) == (JobState.FINISHED, ())


def test_neither_logits_nor_a_saved_state_can_be_changed_by_whoever_gets_them(context):
    context.decode([TokenRun(0, 0, [65], outputs=1)])
    assert not context.logits(1).flags.writeable
    assert not context.save(0).flags.writeable


def test_a_warm_up_times_a_full_batch_and_leaves_no_cell(context):
    runner = ModelRunner(context, [], GPU)
    with mock.patch.object(context, "decode", wraps=context.decode) as decode:
        runner.warm_up()
    assert [len(call.args[0][0].tokens) for call in decode.call_args_list] == [64]
    assert len(set(decode.call_args.args[0][0].tokens)) > 32
    assert runner.costs[BatchKind.PREFILL].seconds(64, 0) > 0
    assert context.decode([TokenRun(0, 0, [65])])
