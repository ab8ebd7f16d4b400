"""A loaded model as the front sees it: its workers, its encoder, and its engine behind the supervisor."""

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
from runtime.errors import RequestError
from runtime.request.adapters import adapter_set, under_adapters
from runtime.request.files import files_of
from runtime.request.job import Job
from runtime.request.media import MediaSource, Modality
from runtime.request.params import SamplingParams
from runtime.request.pieces import Pieces
from runtime.request.prompts import Conversation, Prompt, Request
from runtime.request.tasks import Compile, Prepare, PromptText, Render
from runtime.settings.schema import ModelSettings
from runtime.status import Caller, ChatInfo, EngineInfo


class Jobs(list[Job]):
    """A request's jobs, the task that made them, and where the engine gets the embeddings of their chunks."""

    def __init__(self, jobs: list[Job], task: Prepare, media: MediaSource | None) -> None:
        super().__init__(jobs)
        self.task = task
        self.media = media


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedModel:
    """`adapter` is set in the copy that a request gets if it gave an adapter's name as its model."""

    name: str
    path: Path
    settings: ModelSettings
    info: EngineInfo
    defaults: SamplingParams
    vocabulary: Pieces
    chat: ChatInfo
    workers: WorkerPool
    supervisor: Supervisor
    layouts: FileLayouts | None = None
    adapter: int | None = None

    @property
    def encoder(self) -> Encoder | None:
        return self.layouts.encoder if self.layouts else None

    @property
    def modalities(self) -> frozenset[Modality]:
        return self.layouts.projector.modalities if self.layouts else frozenset()

    async def prepare(self, request: Request, tenant: str) -> Jobs:
        """Raises RequestError for whatever the engine could not take."""
        adapters = adapter_set(request.params.lora, len(self.info.adapters), self.adapter)
        if files := await self._lay_out(request.prompts, tenant, request.placement.cache_salt):
            request = replace(request, prompts=tuple(files.prompts))
        task = Prepare(request, tenant, self.info, files.tokens if files else {})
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
        return self.supervisor.submit(jobs, caller, ended, media)

    async def render(self, conversation: Conversation, tenant: str) -> PromptText:
        """Its files are counted, and not encoded."""
        if not (files := await self._lay_out([conversation], tenant, "")):
            return await self.workers.run(Render(conversation, tenant))
        return await self.workers.run(Render(cast(Conversation, files.prompts[0]), tenant, files.tokens))

    async def _lay_out(self, prompts: Sequence[Prompt], tenant: str, salt: str) -> RequestFiles | None:
        files = [media for prompt in prompts for media in files_of(prompt)]
        for media in files:
            if media.modality not in self.modalities:
                raise RequestError(f"`{media.part}`: this model takes no {media.modality} input", param=media.part)
        return await self.layouts.lay_out(prompts, tenant, salt) if self.layouts and files else None
