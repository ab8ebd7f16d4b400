"""Fitting a model to this machine: its memory and libllama's figures go in, and complete settings come out."""

import contextlib
import functools
import os
from collections import defaultdict
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import structlog
from msgspec.structs import replace

from runtime.errors import StartupError
from runtime.llama.breakdown import usages_of
from runtime.llama.context_params import ContextShape
from runtime.llama.devices import Device, select_devices
from runtime.llama.drafters import (
    Drafter,
    DrafterKind,
    drafter_of,
    refuse_as_model,
    state_bytes,
    why_unfit,
    with_drafter,
)
from runtime.llama.dry_run import DryRun, open_context
from runtime.llama.heads import why_no_head
from runtime.llama.memory import suited_to
from runtime.llama.model import Model, experts_in_ram
from runtime.llama.native import quiet
from runtime.llama.sizing import longest_request, shape_of, with_embedding_sizes
from runtime.machine import available_memory, free_swap
from runtime.placement.fit import default_margin, fit
from runtime.placement.plan import (
    HOST,
    DeviceMemory,
    Layout,
    MemoryUsage,
    ModelTraits,
    Plan,
    PoolSize,
    TargetMachine,
    Usages,
)
from runtime.placement.report import fewer_layers, paging, shortage
from runtime.settings.engine import EngineSettings
from runtime.settings.schema import ModelSettings

# In these modes every device has a part of every layer, and libllama counts them as one.
_JOINT_MODES = ("row", "tensor")


class Placement(NamedTuple):
    """`settings` leave nothing to choose."""

    plan: Plan
    settings: EngineSettings


def read_machine(settings: EngineSettings) -> TargetMachine:
    own = select_devices(settings)
    draft = settings.for_draft()
    others = [device for device in select_devices(draft) if device not in own] if draft else []
    targets = settings.fit_target * (len(own + others) if len(settings.fit_target) == 1 else 1)
    memories = [
        _memory(device, targets[i] << 20 if i < len(targets) else None) for i, device in enumerate(own + others)
    ]
    devices = memories[: len(own)]
    if devices and settings.split_mode in _JOINT_MODES:
        names, free, totals, margins, shared = zip(*devices, strict=True)
        devices = [DeviceMemory("+".join(names), sum(free), sum(totals), sum(margins), any(shared))]
    return TargetMachine(available_memory(), free_swap(), tuple(devices), tuple(memories[len(own) :]))


def place(path: Path, wanted: ModelSettings, machine: TargetMachine) -> Placement:
    given = _with_room_for_pictures(wanted)
    # A file that is missing is reported when it is loaded.
    adapters = sum(os.path.getsize(file) for file in wanted.adapters.files if os.path.isfile(file))
    with quiet(), contextlib.ExitStack() as runs:
        main = runs.enter_context(contextlib.closing(DryRun(path)))
        draft = given.for_draft() and runs.enter_context(contextlib.closing(DryRun(Path(given.model_draft or ""))))
        model = main.model(given)
        refuse_as_model(path, model)
        longest = longest_request(model, given)
        traits = ModelTraits(model.n_layers, longest, model.has_experts)
        sized = with_embedding_sizes(suited_to(model, given), longest)

        def measure(settings: EngineSettings, drafter: Drafter | None, layout: Layout, size: PoolSize) -> Usages:
            shape, placed = shape_of(settings, size), _laid_out(settings, traits, machine, layout)
            target = main.model(placed)
            with open_context(target, placed, shape) as context:
                parts = [usages_of(context), _beside_layers(adapters, traits, machine, layout)]
                if drafter:
                    own = draft.model(drafter.settings(placed)) if draft and drafter.path else target
                    parts += _drafter_usages(drafter, own, target, context, shape)
            return _summed(parts, machine)

        def fitted(drafter: Drafter | None) -> Placement:
            settings = with_drafter(sized, drafter)
            return Placement(fit(traits, machine, settings, functools.partial(measure, settings, drafter)), settings)

        def checked(settings: EngineSettings) -> Drafter | None:
            drafter = drafter_of(settings)
            if draft and drafter and drafter.path:
                problem = why_unfit(drafter, draft.model(drafter.settings(sized)), model)
            else:
                problem = drafter and why_no_head(path, model, asked=given.spec_type != "auto")
            if drafter and drafter.kind is not DrafterKind.MODEL and settings.embeds:
                problem = f"{drafter.kind.value} cannot be combined with --embeddings or --reranking"
            if problem:
                raise StartupError(f"{'--model-draft' if settings.model_draft else '--spec-type draft-mtp'}: {problem}")
            return drafter

        plan, settings = _with_speculation(sized, checked, fitted)
    if settings.kv_unified != given.kv_unified:
        structlog.get_logger().info("this model cannot use a unified pool; each slot has a fixed part")
    if given.fit and (why := shortage(plan, given)):
        raise StartupError(f"{path.name} does not fit: {why}")
    for warning in filter(None, (fewer_layers(plan, given), paging(plan))):
        structlog.get_logger().warning(warning, model=path.name)
    placed = _laid_out(settings, traits, machine, plan.layout)
    if given.moe_cache_mib and not placed.moe_cache_mib:
        structlog.get_logger().warning("--moe-cache-mib has no effect without experts and a GPU", model=path.name)
    return Placement(plan, replace(placed, ctx_size=plan.size.cells, parallel=plan.size.slots))


def _with_speculation(
    settings: EngineSettings,
    checked: Callable[[EngineSettings], Drafter | None],
    fitted: Callable[[Drafter | None], Placement],
) -> Placement:
    """Settles the drafter. One that was not asked for is used only if it works and takes nothing from the model."""
    if settings.lacks_drafter:
        # llama-server starts with such a line too, and drafts change no answer.
        lack = f"--spec-type {settings.spec_type} needs a drafter's file, so only lookups will draft"
        structlog.get_logger().warning(f"{lack}; give --model-draft or --hf-repo-draft")
    if settings.asks_for_drafter:
        return fitted(checked(settings))
    # Fitting closes the model, so all are checked first.
    optional = []
    if settings.model_draft:
        try:
            optional.append(checked(settings))
        except StartupError as error:
            structlog.get_logger().warning("the repository's drafter is not used", cause=str(error))
    with contextlib.suppress(StartupError):
        optional.append(checked(replace(settings, spec_type="draft-mtp", model_draft=None)))
    without = fitted(None)
    for drafter in filter(None, optional):
        try:
            if _gives_nothing_up(placement := fitted(drafter), without.plan):
                return placement
            cause = "it would take memory that the rest needs"
        except StartupError as error:
            cause = str(error)
        name = "the repository's drafter" if drafter.path else "the model's head for multi-token prediction"
        structlog.get_logger().info(f"{name} is not used", cause=cause)
    return without


def _drafter_usages(
    drafter: Drafter, own: Model, target: Model, context: int, shape: ContextShape
) -> list[dict[str, MemoryUsage]]:
    """What a drafter takes, and what the model's open `context` needs to hand its hidden states over."""
    settings = drafter.settings(target.settings)
    with open_context(own, settings, drafter.shape(shape, target.settings), context) as its_context:
        usages = usages_of(its_context)
    if own is target:
        usages = {name: usage._replace(weights=0) for name, usage in usages.items()}
    # The states lie with the model's output layer, but EAGLE-3 can take them only from RAM.
    where = target.devices[-1].name if target.devices and drafter.kind is not DrafterKind.EAGLE else HOST
    return [usages, {where: MemoryUsage(compute=state_bytes(drafter, own, target, shape))}]


def _gives_nothing_up(placement: Placement, other: Plan) -> bool:
    """Guesses would not make up for weights that leave a device, for a slot, or for a request's longest context."""

    def offer(plan: Plan) -> tuple[Layout, int, int]:
        return plan.layout, plan.size.slots, min(plan.size.cells, plan.model.longest)

    plan = placement.plan
    return offer(plan) == offer(other) and not shortage(plan, placement.settings) and not paging(plan)


def _with_room_for_pictures(wanted: ModelSettings) -> EngineSettings:
    settings = wanted.engine
    if not wanted.media.mmproj:
        return settings
    from runtime.llama.projector_needs import projector_needs

    if (least := projector_needs(wanted, None).batch) <= min(settings.batch_size, settings.ubatch_size):
        return settings
    structlog.get_logger().info(f"the physical batch is raised to {least} tokens, since a picture must fit in one")
    return replace(settings, batch_size=max(settings.batch_size, least), ubatch_size=least)


def _memory(device: Device, margin: int | None) -> DeviceMemory:
    free, total = device.memory()
    if not total:
        # It does not say, and was asked for all the same. RAM is the only bound that is known.
        ram = available_memory()
        return DeviceMemory(device.name, ram, ram, margin or 0, shares_ram=True)
    margin = default_margin(total) if margin is None else margin
    return DeviceMemory(device.name, free, total, margin, device.shares_ram)


def _laid_out(settings: EngineSettings, model: ModelTraits, machine: TargetMachine, layout: Layout) -> EngineSettings:
    if not (model.has_experts and any(layout.layers)):
        settings = replace(settings, moe_cache_mib=0)
    if not machine.devices:
        return settings
    overrides = settings.override_tensor + experts_in_ram(layout.layers_without_experts(model))
    chosen = replace(settings, n_gpu_layers=sum(layout.layers), override_tensor=overrides)
    if settings.split_mode in _JOINT_MODES and chosen.n_gpu_layers:
        return chosen
    # A device without layers still gets compute buffers, to speed up prompts. Unless it is asked for, it is left out.
    if settings.n_gpu_layers == 0 or settings.overrides_to_device:
        return replace(chosen, tensor_split=layout.layers)
    used = {device.name: count for device, count in zip(machine.devices, layout.layers, strict=True) if count}
    return replace(chosen, device=tuple(used), tensor_split=tuple(used.values()), split_mode="layer", main_gpu=0)


def _beside_layers(size: int, model: ModelTraits, machine: TargetMachine, layout: Layout) -> dict[str, MemoryUsage]:
    """An adapter's tensors go where the weights that they change are."""
    counts = {device.name: count for device, count in zip(machine.devices, layout.layers, strict=True)}
    counts[HOST] = model.layers - sum(layout.layers)
    return {name: MemoryUsage(weights=size * count // model.layers) for name, count in counts.items()}


def _summed(parts: list[dict[str, MemoryUsage]], machine: TargetMachine) -> Usages:
    """libllama has its own names for the parts of a joint device."""
    names = {HOST, *(device.name for device in machine.all_devices)}
    other = machine.devices[0].name if machine.devices else HOST
    usages: dict[str, MemoryUsage] = defaultdict(MemoryUsage)
    for name, usage in (item for part in parts for item in part.items()):
        place = name if name in names else other
        usages[place] = usages[place].plus(usage)
    return dict(usages)
