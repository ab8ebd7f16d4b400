"""A loaded model as the front sees it: its workers, and its engine behind the supervisor."""

from dataclasses import dataclass
from pathlib import Path

from msgspec.structs import replace

from actors.front.supervisor import Supervisor
from actors.front.worker_pool import WorkerPool
from runtime.request.job import Job
from runtime.request.media import Modality
from runtime.request.params import SamplingParams
from runtime.request.pieces import Pieces
from runtime.request.prompts import Request
from runtime.request.tasks import Compile, Prepare
from runtime.settings.schema import ModelSettings
from runtime.status import ChatInfo, EngineInfo


@dataclass(frozen=True, eq=False, kw_only=True)
class LoadedModel:
    name: str
    path: Path
    settings: ModelSettings
    info: EngineInfo
    defaults: SamplingParams
    vocabulary: Pieces
    chat: ChatInfo
    workers: WorkerPool
    supervisor: Supervisor
    modalities: frozenset[Modality] = frozenset()

    async def prepare(self, request: Request, tenant: str) -> list[Job]:
        """Raises RequestError for whatever the engine could not take."""
        jobs = await self.workers.run(Prepare(request, tenant, self.info))
        if not (first := jobs[0]).needs_grammar:
            return jobs
        grammar = await self.workers.run(Compile(first.params, first.output, first.tenant))
        return [replace(job, grammar=grammar) for job in jobs]
