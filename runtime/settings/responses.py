"""The settings of stored responses."""

from msgspec import Struct


class ResponseSettings(Struct, frozen=True, kw_only=True):
    pass
