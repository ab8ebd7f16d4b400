"""The process behind `slotwise plan` and `--list-devices`. The command itself never loads libllama."""

import pickle
import sys
from collections.abc import Mapping
from pathlib import Path

import structlog

from runtime.errors import StartupError
from runtime.llama.devices import all_devices, unused_gpu
from runtime.llama.planning import place, read_machine
from runtime.logs import configure_logs
from runtime.models.resolve import resolve_model
from runtime.placement.plan import HOST, DeviceMemory, Machine, Plan
from runtime.placement.report import describe
from runtime.settings.models import offered_models
from runtime.settings.schema import ModelSettings, Settings


def list_devices(settings: Settings) -> None:
    devices = all_devices(settings.model.engine.rpc)
    print("Available devices:")
    for device in devices:
        free, total = device.memory()
        print(f"  {device.name}: {device.description} ({total >> 20} MiB, {free >> 20} MiB free)")
    if not devices:
        print("  (none)")


def print_plans(models: Mapping[str, ModelSettings], cache_dir: Path) -> None:
    """Models that can all be loaded at once are planned as if they loaded in this order, and others each alone."""
    earlier: list[Plan] = []
    for name, model in models.items():
        path, settings = resolve_model(model.source, cache_dir), model.engine
        plan = place(path, model, _left_by(earlier, read_machine(settings))).plan
        print(name or path.name)
        for field, text in describe(plan, settings).items():
            print(f"  {field}: {text}", flush=True)
        if len(models) <= settings.models_at_once:
            earlier.append(plan)


def _left_by(plans: list[Plan], machine: Machine) -> Machine:
    def left(name: str, free: int) -> int:
        return max(free - sum(plan.usage(name).total for plan in plans), 0)

    def after(devices: tuple[DeviceMemory, ...]) -> tuple[DeviceMemory, ...]:
        return tuple(device._replace(free=left(device.name, device.free)) for device in devices)

    return Machine(left(HOST, machine.ram), machine.swap, after(machine.devices), after(machine.draft_devices))


def main(settings: Settings) -> None:
    configure_logs(settings.log)
    if warning := unused_gpu(settings.model.engine):
        structlog.get_logger().warning(warning)
    if settings.model.engine.list_devices:
        list_devices(settings)
    else:
        print_plans(offered_models(settings) or {"": settings.model}, Path(settings.cache_dir))


if __name__ == "__main__":
    try:
        main(pickle.load(sys.stdin.buffer))
    except StartupError as error:
        sys.exit(f"slotwise: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
