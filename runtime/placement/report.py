"""A plan in words: what goes where, or why it cannot."""

import math

from runtime.placement.plan import HOST, PAGE, MemoryUsage, Plan, PoolSize
from runtime.settings.engine import EngineSettings


def describe(plan: Plan, settings: EngineSettings) -> dict[str, str]:
    """The fields of one log line: each device that is used, the host, and the pool."""
    model, machine, layout = plan.model, plan.machine, plan.layout
    parts = {
        device.name: [_layers(count)] for device, count in zip(machine.devices, layout.layers, strict=True) if count
    }
    parts[HOST] = [_layers(count)] if (count := model.layers - sum(layout.layers)) else []
    if moved := _experts_in_ram(plan, settings):
        parts[HOST].append(f"the experts of {_layers(moved)}")
    free = {device.name: device.free for device in machine.all_devices} | {HOST: machine.ram}
    places = {
        name: ", ".join([*parts.get(name, ()), f"{_itemised(plan.usage(name))} of {amount(free[name])} free"])
        for name in free
        if plan.usage(name).total
    }
    return places | {
        "pool": f"{_padded(plan.size, settings)} tokens for {plan.size.slots} slot{'s' * (plan.size.slots > 1)}"
    }


def shortage(plan: Plan, settings: EngineSettings) -> str | None:
    """Why the plan cannot work, and what to change. A margin is given up before a start is refused."""
    machine, host = plan.machine, plan.usage(HOST)
    # Mapped weights are read again when they are needed, and most of the host's compute buffer is never touched.
    needed = host.pool + (host.weights if settings.mlock or not settings.mmap else 0)
    for device in machine.all_devices:
        if (usage := plan.usage(device.name)).total > device.free:
            need = f"{device.name} needs {_itemised(usage)} and has {amount(device.free)} free"
            return _advised(need, plan, settings, _device_advice(plan, settings))
    if needed > machine.ram + machine.swap:
        need = f"the CPU needs {_itemised(host)} and has {amount(machine.ram + machine.swap)} free"
        return _advised(need, plan, settings, {"map the weights with --load-mode mmap": needed > host.pool})
    return None


def fewer_layers(plan: Plan, settings: EngineSettings) -> str | None:
    """A warning, if fitting has left in RAM some of what -ngl asks to have on the devices."""
    if settings.n_gpu_layers is None or not plan.machine.devices:
        return None
    asked, placed = plan.model.layers_for(settings.n_gpu_layers), sum(plan.layout.layers)
    moved = [_layers(asked - placed)] if placed < asked else []
    if without_experts := plan.layout.layers_without_experts(plan.model):
        moved.append(f"the experts of {_layers(len(without_experts))}")
    if not moved:
        return None
    kept = " and ".join(moved)
    return f"-ngl asks for {_layers(asked)}, which do not fit, so RAM keeps {kept} (--fit off tries anyway)"


def paging(plan: Plan) -> str | None:
    """A warning. Mapped weights that RAM cannot hold still work, at the speed of the disk."""
    in_ram = plan.in_ram()
    if in_ram.weights + in_ram.pool <= plan.machine.ram:
        return None
    need = f"RAM must hold {_itemised(in_ram)} and has {amount(plan.machine.ram)} free"
    return f"{need}, so the disk will slow every reply; use a smaller quantisation"


def _device_advice(plan: Plan, settings: EngineSettings) -> dict[str, bool]:
    return {
        "keep experts in RAM with --cpu-moe": plan.model.has_experts and not settings.cpu_moe,
        "leave out -ts": any(settings.tensor_split),
        "use -sm layer": settings.split_mode == "tensor",
        "put less on it with -ot": bool(settings.override_tensor),
        "keep the draft model in RAM with -ngld 0": settings.for_draft() is not None,
    }


def _advised(need: str, plan: Plan, settings: EngineSettings, advice: dict[str, bool]) -> str:
    advice = advice | {
        "lower -c" if settings.ctx_size is not None else "lower --fit-ctx": True,
        "lower -np": settings.parallel is not None and settings.parallel > 1,
        "use a smaller quantisation": True,
    }
    *others, last = (text for text, applies in advice.items() if applies)
    return f"with a pool of {plan.size.cells} tokens, {need}; {', '.join(others)}, or {last} (--fit off tries anyway)"


def _padded(size: PoolSize, settings: EngineSettings) -> int:
    """libllama rounds the pool, or each slot's part, up to whole pages."""
    parts = 1 if settings.kv_unified else size.slots
    return math.ceil(math.ceil(size.cells / PAGE) / parts) * PAGE * parts


def _experts_in_ram(plan: Plan, settings: EngineSettings) -> int:
    """How many of the devices' layers leave them there."""
    if not plan.model.has_experts:
        return 0
    blocks = plan.model.layers - 1
    given = range(
        plan.model.layers - sum(plan.layout.layers),
        min(blocks if settings.cpu_moe else settings.n_cpu_moe or 0, blocks),
    )
    return len(given) or len(plan.layout.layers_without_experts(plan.model))


def _layers(count: int) -> str:
    return f"{count} layer{'s' * (count > 1)}"


def _itemised(usage: MemoryUsage) -> str:
    parts = ", ".join(f"{name} {amount(size)}" for name, size in usage._asdict().items() if size)
    return f"{amount(usage.total)} ({parts})"


def amount(size: int) -> str:
    return f"{size / 2**30:.2f} GiB" if size >= 1 << 30 else f"{size / 2**20:.{0 if size >= 10 << 20 else 1}f} MiB"
