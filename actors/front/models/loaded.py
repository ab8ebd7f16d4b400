"""A loaded model as the front sees it: its workers, its encoder, and its engine behind the supervisor."""

import dataclasses
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from actors.front.encoder.actor import Encoder
from actors.front.encoder.files import FileLayouts, RequestFiles
from actors.front.engine.inflight import Channel, InflightRequest
from actors.front.engine.supervisor import Supervisor
from actors.front.worker_pool import WorkerPool
from runtime.errors import Fault, RequestError
from runtime.preparation.defaults import model_defaults
from runtime.request.adapters import adapter_set, under_adapters
from runtime.request.files import files_of
from runtime.request.job import Job
from runtime.request.media import MediaSource, Modality
from runtime.request.params import SamplingParams
from runtime.request.pieces import Pieces
from runtime.request.prompts import Conversation, Prompt, Request
from runtime.request.tasks import Compile, DescribeChat, Prepare, PromptText, Render
from runtime.settings.schema import ChatSettings, ModelSettings
from runtime.status import Caller, ChatInfo, EngineInfo


class Jobs(list[Job]):
    """A request's jobs, the task that made them, and where the engine gets the embeddings of their chunks."""

    def __init__(self, jobs: list[Job], task: Prepare, media: MediaSource | None) -> None:
        super().__init__(jobs)
        self.task = task
        self.media = media


class Templates:
    """The `ChatInfo` of each template that a model's names use. Its workers start with the `inherited` one."""

    def __init__(self, inherited: ChatSettings, info: ChatInfo) -> None:
        self._inherited = replace(inherited, system_prompt=None)
        self._infos = {_template_of(inherited): info}

    def knows(self, chat: ChatSettings) -> bool:
        return _template_of(chat) in self._infos

    def learn(self, chat: ChatSettings, info: ChatInfo) -> None:
        self._infos[_template_of(chat)] = info

    def info(self, chat: ChatSettings) -> ChatInfo:
        """Return the info for these settings' template.

        A request always finds its own. Only a listing can get the inherited one instead, for a name that has just been
        found.
        """
        return self._infos.get(_template_of(chat)) or self._infos[_template_of(self._inherited)]

    def for_workers(self, chat: ChatSettings) -> ChatSettings | None:
        """Return the settings to send with a task, or None if the workers' own format will do.

        The front puts the system prompt into the chat itself, so names that differ only in that share a format.
        """
        chat = replace(chat, system_prompt=None)
        return None if chat == self._inherited else chat


def _template_of(chat: ChatSettings) -> tuple[str | None, str | None]:
    return chat.chat_template, chat.tool_syntax


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedModel:
    """A model under one of its names. `name`, `settings`, `defaults` and `chat` are that name's own.

    `adapter` is set in the copy that a request gets if it gave an adapter's name as its model.
    """

    name: str
    path: Path
    settings: ModelSettings
    info: EngineInfo
    defaults: SamplingParams
    vocabulary: Pieces
    suggested_sampling: dict[str, str]
    templates: Templates
    workers: WorkerPool
    supervisor: Supervisor
    layouts: FileLayouts | None = None
    adapter: int | None = None
    adapter_of: str = ""  # with `adapter`, the name of its model

    def under(self, name: str, settings: ModelSettings) -> "LoadedModel":
        """Return the same model under another of its names."""
        defaults = model_defaults(settings, self.suggested_sampling)
        return dataclasses.replace(self, name=name, settings=settings, defaults=defaults)

    @property
    def chat(self) -> ChatInfo:
        return self.templates.info(self.settings.chat)

    async def describe_template(self) -> None:
        """Learn what this name's template is like, unless that is known. Raises RequestError if it cannot be used."""
        chat = self.settings.chat
        if not self.templates.knows(chat):
            self.templates.learn(chat, await self.workers.run(DescribeChat(chat)))

    @property
    def encoder(self) -> Encoder | None:
        return self.layouts.encoder if self.layouts else None

    @property
    def modalities(self) -> frozenset[Modality]:
        return self.layouts.projector.modalities if self.layouts else frozenset()

    async def prepare(self, request: Request, tenant: str) -> Jobs:
        """Make a request's jobs in the workers. Raises RequestError for whatever the engine could not take."""
        adapters = adapter_set(request.params.lora, len(self.info.adapters), self.adapter)
        if files := await self._lay_out(request.prompts, tenant, request.placement.cache_salt):
            request = replace(request, prompts=tuple(files.prompts))
        chat = self.templates.for_workers(self.settings.chat)
        task = Prepare(request, tenant, self.info, files.tokens if files else {}, chat)
        jobs = await self.workers.run(task)
        jobs = under_adapters(jobs, adapters, self.info.adapters)
        if (first := jobs[0]).needs_grammar:
            grammar = await self.workers.run(Compile(first.params, first.output, first.tenant))
            jobs = [replace(job, grammar=grammar) for job in jobs]
        return Jobs(jobs, task, files)

    def submit(
        self, jobs: list[Job], caller: Caller, ended: Callable[[], None], media: MediaSource | None
    ) -> tuple[InflightRequest, Channel]:
        """Start jobs that `prepare` made. The caller must `withdraw` them from the supervisor when it stops reading."""
        if self.workers.closed:
            # The supervisor may have another engine by now, which these jobs were not checked against.
            raise RequestError("the model is shutting down", fault=Fault.UNAVAILABLE)
        return self.supervisor.submit(jobs, caller, ended, media, self.adapter_of or self.name)

    async def render(self, conversation: Conversation, tenant: str) -> PromptText:
        """Return a conversation's prompt. The tokens of its files are counted, but the files are not encoded."""
        chat = self.templates.for_workers(self.settings.chat)
        if not (files := await self._lay_out([conversation], tenant, "")):
            return await self.workers.run(Render(conversation, tenant, chat=chat))
        return await self.workers.run(Render(cast(Conversation, files.prompts[0]), tenant, files.tokens, chat))

    async def _lay_out(self, prompts: Sequence[Prompt], tenant: str, salt: str) -> RequestFiles | None:
        files = [media for prompt in prompts for media in files_of(prompt)]
        for media in files:
            if media.modality not in self.modalities:
                raise RequestError(f"`{media.part}`: this model takes no {media.modality} input", param=media.part)
        return await self.layouts.lay_out(prompts, tenant, salt) if self.layouts and files else None
