"""What the front asks of the processes that download, convert and measure models, and their answers."""

from msgspec import Struct

from runtime.settings.schema import ModelSettings


class Pull(Struct, frozen=True, tag=True):
    """With `drafter`, which is a --spec-type, the file is wanted for drafting."""

    cache_dir: str
    repo: str
    quant: str | None
    file: str | None
    token: str | None
    offline: bool
    drafter: str | None = None

    @property
    def key(self) -> str:
        """A value that is equal for all orders that lead to the same file."""
        if self.file:
            return f"{self.repo}/{self.file}"
        key = f"{self.repo}:{(self.quant or '').upper()}"
        return f"{key} {self.drafter}" if self.drafter else key


class Convert(Struct, frozen=True, tag=True):
    cache_dir: str
    folder: str
    name: str
    quant: str | None


class PullFile(Struct, frozen=True, tag=True):
    """`file` as it was at the `commit` that the model came from."""

    repo: str
    commit: str
    file: str
    token: str | None


class Download(Struct, frozen=True, tag=True):
    url: str
    path: str
    token: str | None


Order = Pull | Convert | PullFile | Download


class Fetch(Struct, frozen=True):
    """A download for an admin, which is recorded in `server_dir` under `name`."""

    name: str
    repo: str
    quant: str | None
    projector: bool
    token: str | None
    data_dir: str
    server_dir: str


class FetchProgress(Struct, frozen=True, tag=True):
    file: str
    done: int
    total: int


class FetchEnded(Struct, frozen=True, tag=True):
    error: str = ""


FetchReport = FetchProgress | FetchEnded


class Outcome(Struct, frozen=True):
    path: str | None = None
    error: str = ""
    warnings: list[str] = []


class MeasureModel(Struct, frozen=True):
    """Other models hold `held`, of which they could give up `evictable`. Amounts are bytes, by device."""

    path: str
    settings: ModelSettings
    held: dict[str, int]
    evictable: dict[str, int]
    margin: int | None


class ModelSize(Struct, frozen=True):
    """`allowance` is the most that other models may hold beside it. With an `error` it cannot load even alone."""

    allowance: dict[str, int] = {}
    error: str = ""
