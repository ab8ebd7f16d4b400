"""The slot actor's promise to the scheduler: one offer for each message, whatever goes wrong."""

import anyio
import numpy as np

from actors.engine.slot import Logits, Slot, SlotConfig, Start, Stop
from runtime.cache.sequence import KvSequence
from runtime.errors import Fault
from runtime.generation.setup import Kits
from runtime.grammar.guide import Guides
from runtime.llama.context import Context, Run, Shape
from runtime.llama.model import Model
from runtime.request.job import Job
from runtime.request.params import SamplingParams
from runtime.settings.schema import EngineSettings


async def test_a_failed_request_is_answered_and_the_slot_takes_the_next(echo_model):
    model = Model(echo_model, EngineSettings())
    context = Context(model, EngineSettings(), Shape(256, 1, 64, 64, 0, 1))
    sequence = KvSequence(context, 0)
    post, inbox = anyio.create_memory_object_stream(1)
    answer, offers = anyio.create_memory_object_stream(1)
    start = Start(Job(choice=0, tokens=[65, 66], params=SamplingParams(), seed=0), None)

    async def ask(message):
        post.send_nowait(message)
        return await offers.receive()

    with inbox, answer, offers:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                Slot(
                    sequence,
                    SlotConfig(
                        model.vocabulary, Kits(model.vocabulary, Guides(model.vocabulary), 256), 256, False, 0, None
                    ),
                ).run,
                inbox,
                answer,
            )
            context.decode([Run(0, 0, (await ask(start)).tokens, outputs=1)])
            broken = await ask(Logits(np.full_like(context.logits(1), np.nan), 0, 0.0, False))
            assert (broken.tokens, [event.fault for event in broken.events]) == (None, [Fault.INVALID])
            assert sequence.tokens.tolist() == [65, 66]

            assert (await ask(start)).tokens.tolist() == [65, 66]
            stopped = await ask(Stop())
            assert (stopped.tokens, stopped.events) == (None, [])
            post.close()
