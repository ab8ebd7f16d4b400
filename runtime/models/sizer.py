"""The child process that finds out how much memory a model needs, and how much is free. It loads no weights."""

import contextlib
from collections import Counter
from pathlib import Path

from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.llama.devices import projector_device
from runtime.llama.planning import place, read_machine
from runtime.llama.projector_needs import projector_needs
from runtime.machine import total_memory
from runtime.models.child import Report, run_child
from runtime.models.orders import MeasureModel, ModelSize
from runtime.placement.eviction import Memory, allowance_beside, memory_needed, with_freed
from runtime.placement.plan import TargetMachine
from runtime.settings.schema import ModelSettings

# Fitting gives a pool no more than the model's share of the machine, unless it needs more to be useful.
_NO_SHARE = 1 << 30


def measure(order: MeasureModel) -> ModelSize:
    model = replace(order.settings, engine=replace(order.settings.engine, models_at_once=_NO_SHARE))
    try:
        machine = read_machine(model.engine)
        needed = _needed(Path(order.path), model, machine, order.evictable)
    except StartupError as error:
        return ModelSize(error=str(error))
    return ModelSize(allowance_beside(needed, machine, order.held, total_memory(), order.margin))


def _needed(path: Path, model: ModelSettings, machine: TargetMachine, evictable: Memory) -> Memory:
    """Return what the model would take if all the others that may go had gone."""
    encoder = Counter(projector_needs(model, projector_device(model)).memory if model.media.mmproj else {})

    def needed_on(machine: TargetMachine) -> Memory:
        plan, _ = place(path, model, machine.without(encoder))
        return encoder + Counter(memory_needed(plan, model.engine.n_gpu_layers))

    with contextlib.suppress(StartupError):
        return needed_on(with_freed(machine, evictable))
    # A model's plan leaves out what the driver takes for its processes, so the others may free more than they say.
    everything = {device.name: device.total for device in machine.all_devices}
    return needed_on(with_freed(machine, everything)._replace(ram=total_memory()))


def _work(order: MeasureModel, report: Report) -> None:
    report(measure(order))


if __name__ == "__main__":
    run_child(_work)
