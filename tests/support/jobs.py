"""Jobs, and a worker's part in them, for tests that run the engine's pieces in their own process."""

from array import array

from runtime.preparation.toolkit import Toolkit
from runtime.request.job import Job
from runtime.request.params import SamplingParams
from runtime.settings.schema import Limits, ModelSettings
from runtime.status import EngineInfo

ENGINE = EngineInfo(
    description="echo", devices=[], memory="attention", pooling="none", n_slots=4, n_ctx=8192, n_cells=8192,
    n_ctx_train=8192, n_batch=64, n_ubatch=64, n_threads=1, n_embd=64, n_params=0, model_bytes=0, cell_bytes=0,
    context_fitted=False, speculates=False,
)  # fmt: skip


def make_job(tokens=(), params=None, *, seed=0, **fields):
    return Job(choice=0, prompt=array("i", tokens).tobytes(), params=params or SamplingParams(), seed=seed, **fields)


def toolkit(vocabulary, chat=None):
    return Toolkit(vocabulary, ModelSettings(chat=chat) if chat else ModelSettings(), Limits())


class LocalChannel:
    """A matcher's worker, in this process. Each answer comes only after it has been asked for `delay` times."""

    def __init__(self, compiler, delay=0):
        self._compiler, self._delay = compiler, delay

    def ask(self, task):
        self._task, self._left = task, self._delay

    def answer(self):
        if self._left:
            self._left -= 1
            return None
        if hasattr(self._task, "tokens"):
            return self._matcher.advance(self._task.tokens, self._task.rewind)
        self._matcher, state = self._compiler.start(self._task.grammar, self._task.text)
        return state
