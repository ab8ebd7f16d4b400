"""A request's headers, for code that asks for many which are seldom there."""

from typing import Any

from werkzeug.datastructures import Headers


class IndexedHeaders(Headers):
    """For each name that is absent, Werkzeug searches all headers and builds an HTTP error. These never change."""

    def __init__(self, headers: Headers) -> None:
        super().__init__()
        self._list = list(headers)
        self._first_values = {name.lower(): value for name, value in reversed(self._list)}

    def get(self, key: str, default: Any = None, type: Any = None) -> Any:  # type: ignore[override]
        return super().get(key, default, type) if type else self._first_values.get(key.lower(), default)

    def __contains__(self, key: str) -> bool:
        return key.lower() in self._first_values
