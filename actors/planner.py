"""The process behind `--list-devices`. The command itself never loads libllama."""

import pickle
import sys

from runtime.errors import StartupError
from runtime.llama.devices import all_devices
from runtime.logs import configure_logs
from runtime.settings.schema import Settings


def list_devices(settings: Settings) -> None:
    devices = all_devices(settings.model.engine.rpc)
    print("Available devices:")
    for device in devices:
        free, total = device.memory()
        print(f"  {device.name}: {device.description} ({total >> 20} MiB, {free >> 20} MiB free)")
    if not devices:
        print("  (none)")


if __name__ == "__main__":
    settings, _ = pickle.load(sys.stdin.buffer)
    configure_logs(settings.log)
    try:
        list_devices(settings)
    except StartupError as error:
        sys.exit(f"slotwise: {error}")
