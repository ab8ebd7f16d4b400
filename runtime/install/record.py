"""What an environment remembers of its engine, so that a plain `make` keeps the user's choices."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

from runtime.install.choice import InstallRequest

VERSION = 1
FILE = ".engine.json"


@dataclass
class InstallRecord:
    request: InstallRequest = field(default_factory=InstallRequest)
    installed: str = ""
    broken: list[str] = field(default_factory=list)  # not tried again unless the user asks

    @classmethod
    def load(cls, environment: Path) -> Self:
        if (environment / FILE).exists():
            saved = json.loads((environment / FILE).read_text())
            return cls(InstallRequest(**saved["request"]), saved["installed"], saved["broken"])
        return cls()

    def save(self, environment: Path) -> None:
        (environment / FILE).write_text(json.dumps({"version": VERSION, **asdict(self)}, indent=1) + "\n")
