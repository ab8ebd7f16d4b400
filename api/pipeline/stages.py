"""A reply with a sequel: when its job finishes, it has more to do, or another job to run, before it may end."""

import contextlib
import dataclasses
from typing import Self

import anyio
from msgspec.structs import replace

from actors.front.engine.inflight import Channel
from actors.front.models.loaded import Jobs, LoadedModel
from api.dialects.base import Reply
from api.pipeline import next_turn
from api.pipeline.call import Call
from api.pipeline.preparing import ModelPreparer
from runtime.request.events import Event, Finish
from runtime.status import Caller


class Stages:
    """Reads like the channel of one job. Each `Finish` goes to `Reply.sequel`, and only the last one is passed on."""

    def __init__(self, call: Call, model: LoadedModel, jobs: Jobs, caller: Caller, reply: Reply) -> None:
        # A stored reply takes the call's holds over, and outlives the call. Those of later jobs must go with them.
        holds = call.holds.enter_context(contextlib.ExitStack())
        self._model_hold = holds.enter_context(call.model_hold.pop_all())
        self._channel = call.submit(model, jobs, caller)
        self._call = dataclasses.replace(call, holds=holds, model_hold=contextlib.ExitStack(), on_submit=None)
        self._model = model
        self._first_job = jobs[0]
        self._caller = caller
        self._reply = reply
        self._finish: Finish | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._channel.close()

    async def receive(self) -> list[Event]:
        if self._finish is None:
            events = await self._channel.receive()
            if not (events and isinstance(last := events[-1], Finish)):
                return events
            # The reply first takes in the events that came with it.
            self._finish = last
            return events[:-1]
        finish, self._finish = self._finish, None
        # A heartbeat's deadline must not cut this short, since it could not be begun again.
        with anyio.CancelScope(shield=True):
            sequel = await self._reply.sequel(finish, ModelPreparer(self._call, self._model))
            await self._call.settle_usage()
        if isinstance(sequel, Finish):
            self._model_hold.close()
            return [sequel]
        first = self._first_job
        sequel[:] = [
            replace(job, memory_only=job.memory_only or first.memory_only, stored_as=first.stored_as) for job in sequel
        ]
        next_turn.follow(self._call, self._model, sequel, self._reply, self._caller.user)
        self._channel = self._call.submit(self._model, sequel, self._caller, admitted=True)
        return []


# Where a reply's events come from.
Source = Channel | Stages


def submit(call: Call, model: LoadedModel, jobs: Jobs, caller: Caller, reply: Reply) -> Source:
    return Stages(call, model, jobs, caller, reply) if reply.has_sequel else call.submit(model, jobs, caller)
