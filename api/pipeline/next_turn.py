"""Has a conversation's next turn evaluated between the end of one reply and the client's next request."""

import functools
import time

from msgspec.structs import replace

from actors.front.engine.next_turns import ExpectedTurn
from actors.front.models.loaded import Jobs, LoadedModel
from api.dialects.base import Reply
from api.dialects.choice import BlockKind
from api.keys.jobs import limited
from api.pipeline.call import Call
from runtime.cache.deletions import tag_of
from runtime.request.job import Job, Sender
from runtime.request.next_turn import next_turn_job, sent_back
from runtime.request.params import RequestPlacement, SamplingParams
from runtime.request.prompts import Conversation, Message, ToolCall
from runtime.request.tasks import Prepare


def follow(call: Call, model: LoadedModel, jobs: Jobs, reply: Reply, user: str) -> None:
    """Arrange for the conversation's next turn to be evaluated once this reply has ended.

    Call this just before the jobs are submitted.
    """
    task = jobs.task
    chat = task.request.prompts[0]
    if not isinstance(chat, Conversation) or call.backfill:
        return
    next_turns = model.supervisor.next_turns
    next_turns.arrive(jobs[0].tenant, chat.messages)
    if not model.settings.engine.next_turn or not _is_predictable(chat, jobs):
        return
    [job] = limited(jobs, call.key, user)
    if job.stored_as:
        # Deleting the stored reply must take these tokens off the disk too, even if they are evaluated after that.
        job = replace(job, sender=Sender(tag_of(call.settings.server_dir, job.stored_as), time.time()))

    def expect(reply: Reply) -> None:
        choice = reply.choices[0]
        # After a compaction, the reply is to another prompt than this job's.
        is_own = choice.finish.usage.prompt == len(job.tokens)
        if is_own and not choice.finish.truncated and not any(block.cut for block in choice.blocks):
            following = sent_back(chat, _as_message(reply), usually_with_reasoning=reply.reasoning_comes_back)
            make_job = functools.partial(_make_job, model, task, following, job, choice.tokens)
            next_turns.expect(ExpectedTurn(job.tenant, chat.messages, make_job))

    reply.on_end = expect


def _is_predictable(chat: Conversation, jobs: Jobs) -> bool:
    """Whether it is known what the client will send back.

    It is not with several choices, since any of them may come back, nor for a reply that continues the last message.
    """
    params = jobs[0].params
    has_own_turn = chat.add_generation_prompt and chat.messages[-1].role != "assistant"
    generates = jobs[0].purpose == "reply" and params.n_predict != 0
    return len(jobs) == 1 and has_own_turn and generates and params.cache_prompt


def _as_message(reply: Reply) -> Message:
    choice = reply.choices[0]
    blocks = (block for block in choice.blocks if block.kind is BlockKind.CALL)
    calls = tuple(ToolCall(reply.call_prefix + block.id, block.name, block.text) for block in blocks)
    return Message("assistant", choice.text(), choice.text(BlockKind.REASONING), calls)


async def _make_job(
    model: LoadedModel, task: Prepare, following: Conversation, job: Job, generated: list[int]
) -> Job | None:
    placement = RequestPlacement(cache_salt=task.request.placement.cache_salt)
    request = replace(task.request, prompts=(following,), params=SamplingParams(), placement=placement)
    [rendered] = await model.workers.run(replace(task, request=request))
    if len(rendered.tokens) >= model.info.n_ctx:
        # A dialect that shortens long prompts has them prepared however long they are.
        return None
    rewinds = model.info.memory == "attention"
    return next_turn_job(job, generated, rendered, model.vocabulary.texts, rewinds=rewinds)
