"""Makes a request's jobs, after replacing each URL or file id in its prompts with the file, its text, or a note."""

import dataclasses
import functools
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from actors.front.models.loaded import Jobs, LoadedModel
from api.dialects.references import Reference
from api.media.placing import filled, parts_in_history, references
from api.media.resolving import Resolver
from api.media.stored import StoredFiles
from api.pipeline.call import Call
from runtime.errors import RequestError
from runtime.media.errors import Unusable
from runtime.request.encoding import MediaShape
from runtime.request.files import files_of
from runtime.request.media import Media
from runtime.request.prompts import Conversation, Prompt, Request
from runtime.request.tasks import PromptText

_T = TypeVar("_T")
_Prompts = tuple[Prompt, ...]

# How many unusable files may be replaced with notes. The whole request is prepared again for each.
_MOST_REPAIRS = 16


@dataclass(frozen=True)
class ModelPreparer:
    """The dialects' `Preparer`, for one call and the model that it holds."""

    call: Call
    model: LoadedModel

    @property
    def request_id(self) -> str:
        return self.call.id

    async def prepare(self, request: Request) -> Jobs:
        async def work(prompts: _Prompts) -> Jobs:
            return await self.model.prepare(replace(request, prompts=prompts), self.call.key.tenant)

        jobs = await self._with_files(request.prompts, request.placement.cache_salt, work)
        if self._stored.named:
            # A stored file must be gone from the disk once it is deleted.
            jobs[:] = [replace(job, memory_only=True) for job in jobs]
        return jobs

    async def render(self, conversation: Conversation) -> PromptText:
        async def work(prompts: _Prompts) -> PromptText:
            assert isinstance(prompts[0], Conversation)
            return await self.model.render(prompts[0], self.call.key.tenant)

        return await self._with_files((conversation,), "", work)

    async def measure(self, file: Media, salt: str) -> MediaShape:
        assert self.model.layouts
        if isinstance(file, Reference) and file.file_id:
            await self._stored.load(file.file_id)
            try:
                file = Media(file.modality, self._stored.content(file.file_id).data, file.part)
            except Unusable as problem:
                raise problem.at(file.part) from None
        return await self.model.layouts.measure(file, self.call.key.tenant, salt)

    async def offload(self, work: Callable[[], _T]) -> _T:
        return await self.call.offload(work)

    def with_limits(self, n_ctx: int, infill_tokens: int) -> "ModelPreparer":
        info = replace(self.model.info, n_ctx=n_ctx, n_batch=infill_tokens)
        return ModelPreparer(self.call, dataclasses.replace(self.model, info=info))

    @functools.cached_property
    def _stored(self) -> StoredFiles:
        call = self.call

        def charge(size: int) -> None:
            call.budget.keep(size, call.holds)
            call.body_size += size

        return StoredFiles(call.files, call.key.owner, call.settings.limits.max_body_size, charge)

    async def _with_files(self, prompts: _Prompts, salt: str, work: Callable[[_Prompts], Awaitable[_T]]) -> _T:
        """Resolve the prompts' references to files, and run `work` on the result.

        Only `work` finds out that a file does not suit the projector. If the file is from an earlier turn, it is
        replaced with a note, and `work` runs again. Otherwise the request fails.
        """
        if not any(map(files_of, prompts)):
            return await work(prompts)
        named, old = await self.offload(lambda: (list(references(prompts)), parts_in_history(prompts)))
        settings = self.model.settings.media
        resolver = Resolver(
            preparer=self,
            stored=self._stored,
            tenant=self.call.key.tenant,
            salt=salt,
            old=old,
            room=self.call.settings.limits.max_body_size + settings.max_fetched_size,
            is_chat=isinstance(prompts[0], Conversation),
        )
        by_part = await resolver.resolve(named)

        def fill() -> _Prompts:
            return tuple(filled(prompt, by_part, settings.media_marker) for prompt in prompts)

        for _ in range(_MOST_REPAIRS):
            try:
                return await work(await self.offload(fill))
            except RequestError as error:
                if not any(isinstance(piece, Media) for piece in by_part.get(error.param or "", ())):
                    raise
                unusable = next(each for each in named if each.part == error.param)
                by_part[unusable.part] = [resolver.note_if_old(unusable, error)]
        return await work(await self.offload(fill))
