"""The settings of pictures and audio."""

from msgspec import Struct


class MediaSettings(Struct, frozen=True, kw_only=True):
    pass
