"""The settings of adapters and control vectors."""

from msgspec import Struct


class AdapterSettings(Struct, frozen=True, kw_only=True):
    pass
