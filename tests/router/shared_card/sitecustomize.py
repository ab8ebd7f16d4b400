"""Gives the paced device CARD_BYTES of memory, of which each engine keeps what it planned for until it exits."""

import os
import sys
from pathlib import Path

if {"actors.engine", "runtime.models.sizer"} & set(sys.orig_argv):
    from runtime.llama.devices import Device
    from runtime.placement import holdings

    folder, total = Path(os.environ["CARD_HOLDINGS"]), int(os.environ["CARD_BYTES"])
    Device.memory = lambda _: (total - holdings.declared(folder), total)

if "actors.engine" in sys.orig_argv:
    from actors.engine import loading

    allocate = loading._allocate

    def allocate_and_declare(load, placement):
        loaded = allocate(load, placement)
        holdings.declare(folder, loaded.info.device_bytes)
        return loaded

    loading._allocate = allocate_and_declare
