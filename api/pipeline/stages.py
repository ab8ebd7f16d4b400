"""Runs a reply that has more to do when its job finishes, such as a compaction's second job."""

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
    """Gives the events of a reply's successive jobs as if they came from the channel of one job.

    Each `Finish` goes to `Reply.follow_up`, which either returns the next job or ends the reply.
    """

    def __init__(self, call: Call, model: LoadedModel, jobs: Jobs, caller: Caller, reply: Reply) -> None:
        # A stored reply outlives its call, and takes over `call.holds`. What later jobs hold goes into a stack inside
        # that one, so that it is taken over too.
        holds = call.holds.enter_context(contextlib.ExitStack())
        self._model_hold = holds.enter_context(call.model_hold.pop_all())
        self._channel = call.submit(model, jobs, caller)
        self._call = dataclasses.replace(call, holds=holds, model_hold=contextlib.ExitStack(), on_submit=None)
        # The call learns only later whether its reply is stored.
        self._call.is_handed_over = lambda: call.is_handed_over()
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
            # The reply must record the events before the `Finish` first, so that one waits for the next call.
            self._finish = last
            return events[:-1]
        finish, self._finish = self._finish, None
        # The caller cancels `receive` to send a heartbeat. `follow_up` cannot be run twice, so it is shielded.
        with anyio.CancelScope(shield=True):
            follow_up = await self._reply.follow_up(finish, ModelPreparer(self._call, self._model))
            await self._call.settle_usage()
        if isinstance(follow_up, Finish):
            self._model_hold.close()
            return [follow_up]
        first = self._first_job
        follow_up[:] = [
            replace(job, memory_only=job.memory_only or first.memory_only, stored_as=first.stored_as)
            for job in follow_up
        ]
        next_turn.follow(self._call, self._model, follow_up, self._reply, self._caller.user)
        self._channel = self._call.submit(self._model, follow_up, self._caller, admitted=True)
        return []


# Where a reply's events come from.
EventSource = Channel | Stages


def submit(call: Call, model: LoadedModel, jobs: Jobs, caller: Caller, reply: Reply) -> EventSource:
    return Stages(call, model, jobs, caller, reply) if reply.has_follow_up else call.submit(model, jobs, caller)
