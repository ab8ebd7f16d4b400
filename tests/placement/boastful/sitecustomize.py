"""Makes an engine's devices report half as much memory again as they have."""

import sys

if "actors.engine" in sys.orig_argv:
    from runtime.llama.devices import Device

    honest = Device.memory
    Device.memory = lambda device: tuple(size * 3 // 2 for size in honest(device))
