"""Counts the next turns that were evaluated ahead, and how many of them a request then used."""

from cachetools import LRUCache

from runtime.cache.entry import PrefixKey
from runtime.cache.policy import common_prefix
from runtime.request.job import Job

_REMEMBERED = 64


class NextTurnLedger:
    def __init__(self) -> None:
        self.evaluated = 0
        self.used = 0
        self.tokens = 0
        self.tokens_used = 0
        # The places that were evaluated of each turn that no request has used yet, by its tenant and prompt.
        self._unused: LRUCache[tuple[str, bytes], range] = LRUCache(_REMEMBERED)

    def note_evaluated(self, job: Job, start: int, end: int) -> None:
        """Record that a next turn, now ended or set aside, has evaluated the tokens from `start` to `end`."""
        if end <= start:
            return
        self.tokens += end - start
        earlier = self._unused.get((job.tenant, job.prompt))
        if earlier is None:
            self.evaluated += 1
        self._unused[job.tenant, job.prompt] = range(min(start, earlier.start) if earlier else start, end)

    def note_request(self, prompt: PrefixKey, cached: int) -> None:
        """Count the next turns that a request has used, given that `cached` of its tokens were in the cache."""
        for (tenant, tokens), places in list(self._unused.items()):
            if tenant != prompt.tenant or cached <= places.start:
                continue
            saved = min(cached, places.stop, common_prefix(tokens, prompt.tokens)) - places.start
            # Another conversation may happen to share its first few tokens.
            if 2 * saved > len(places):
                self.used += 1
                self.tokens_used += saved
                del self._unused[tenant, tokens]

    def is_ready(self, held: PrefixKey) -> bool:
        """Whether a sequence is a next turn that waits for its request."""
        return bool(self._unused) and (held.tenant, held.tokens) in self._unused
