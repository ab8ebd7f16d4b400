"""The process behind `slotwise plan` and `--list-devices`. The command itself never loads libllama."""

import contextlib
import os
import pickle
import sys
from collections import Counter
from pathlib import Path

import structlog
from msgspec.structs import replace

from runtime.cache import budgets, folders
from runtime.errors import StartupError
from runtime.llama.devices import all_devices, projector_device, unused_gpu
from runtime.llama.drafters import drafter_of
from runtime.llama.dry_run import DryRun
from runtime.llama.native import quiet
from runtime.llama.planning import place, read_machine
from runtime.llama.projector_needs import projector_needs
from runtime.llama.sizing import shape_of
from runtime.logs import configure_logs
from runtime.models.offers import find_offers
from runtime.models.projectors import resolve_projector
from runtime.models.resolve import resolve_model, with_draft
from runtime.models.sharing import group_names
from runtime.placement.plan import Plan, PoolSize
from runtime.placement.report import amount, describe
from runtime.settings.engine import EngineSettings
from runtime.settings.schema import Settings


def list_devices(settings: Settings) -> None:
    devices = all_devices(settings.model.engine.rpc)
    print("Available devices:")
    for device in devices:
        free, total = device.memory()
        print(f"  {device.name}: {device.description} ({total >> 20} MiB, {free >> 20} MiB free)")
    if not devices:
        print("  (none)")


def print_plans(settings: Settings) -> None:
    """Models that can all be loaded at once are planned as if they loaded in this order, and others each alone."""
    groups = group_names(find_offers(settings))
    models = {", ".join(group.offers): group.offer.settings for group in groups}
    taken: Counter[str] = Counter()
    for name, wanted in models.items():
        if len(models) > wanted.engine.models_at_once:
            taken.clear()
        path = resolve_model(wanted.source, Path(settings.cache_dir))
        projector = resolve_projector(wanted, path, settings)
        model = replace(
            with_draft(wanted, Path(settings.cache_dir)),
            media=replace(wanted.media, mmproj=projector and str(projector)),
        )
        # The encoder loads first.
        encoder = projector_needs(model, projector_device(model)).memory if projector else {}
        taken.update(encoder)
        plan, complete = place(path, model, read_machine(model.engine).without(taken))
        taken.update({device: usage.total for device, usage in plan.usages.items()})
        print(name if settings.several else path.name)
        if encoder:
            print("  projector:", ", ".join(f"{amount(size)} on {device}" for device, size in encoder.items() if size))
        if drafter := drafter_of(complete):
            print(f"  drafter: {(drafter.path or path).name}, {drafter.kind.value}")
        for field, text in (describe(plan, complete) | _budgets(path, plan, complete, settings.cache_dir)).items():
            print(f"  {field}: {text}", flush=True)


def _budgets(path: Path, plan: Plan, settings: EngineSettings, cache_dir: str) -> dict[str, str]:
    if settings.embeds:
        return {}
    root = Path(cache_dir, folders.PROMPTS)
    try:
        space = budgets.disk_space(root)
        held = next((holding.size for holding in folders.holdings(root) if holding.model == path.name), 0)
    except OSError:
        space, held = budgets.DiskSpace(), 0
    disk = budgets.disk_budget(settings).within(space.free + held)
    hourly = budgets.hourly_writes(settings, space.size, disk)
    return budgets.describe_budgets(budgets.ram_budget(settings, plan), disk, hourly, _cell_bytes(path, settings))


def _cell_bytes(path: Path, settings: EngineSettings) -> int:
    """What a further token takes in a pool that is longer than any sliding window."""
    cells = 32_768
    with quiet(), contextlib.closing(DryRun(path)) as run:
        shapes = (shape_of(settings, PoolSize(cells=count, slots=1)) for count in (cells, 2 * cells))
        small, large = (sum(usage.pool for usage in run.usages(settings, shape).values()) for shape in shapes)
    return (large - small) // cells


def main(settings: Settings) -> None:
    configure_logs(settings.log)
    if warning := unused_gpu(settings.model.engine):
        structlog.get_logger().warning(warning)
    if settings.model.engine.list_devices:
        list_devices(settings)
    else:
        print_plans(settings)


if __name__ == "__main__":
    try:
        main(pickle.load(sys.stdin.buffer))
        sys.stdout.flush()
    except StartupError as error:
        sys.exit(f"slotwise: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:
        # As in `slotwise plan | head`. Python would report the closed pipe again when it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
