"""The raw rounds of a race, and the figures that follow from them. `python -m bench.results FILE` prints the tables."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import msgspec
from msgspec import Struct

from bench.servers import OURS
from bench.workloads import WORKLOADS

BASELINE = "default"
# The baseline once more: how far it lands from itself is the noise.
TWIN = "again"
# Another checkout of slotwise.
BEFORE = "before"


class Run(Struct, frozen=True):
    workload: str
    side: str
    figure: float
    evaluated: int


class Results(Struct):
    model: str
    machine: str
    llama_cpp_python: str
    flags: dict[str, str]
    runs: list[Run] = []
    failures: list[str] = []

    @classmethod
    def load(cls, path: Path) -> Self:
        return msgspec.json.decode(path.read_bytes(), type=cls)

    def save(self, path: Path) -> None:
        draft = path.with_name(f"{path.name}.part")
        draft.write_bytes(msgspec.json.format(msgspec.json.encode(self), indent=1) + b"\n")
        draft.replace(path)

    def workloads(self) -> list[str]:
        return list(dict.fromkeys(run.workload for run in self.runs))

    def rivals(self) -> list[str]:
        return [side for side in self.flags if side not in (OURS, TWIN, BEFORE)]

    def ranked(self, workload: str, sides: Sequence[str]) -> list[Run]:
        """Best first."""
        runs = (run for run in self.runs if run.workload == workload and run.side in sides)
        return sorted(runs, key=lambda run: run.figure, reverse=WORKLOADS[workload].higher_is_better)

    def ratio(self, workload: str, against: Sequence[str], side: str = OURS, median: bool = False) -> float | None:
        """One side's best round against the others' best, or their median rounds. Above 1, that side is better."""
        own, others = self.ranked(workload, [side]), self.ranked(workload, against)
        if not own or not others:
            return None
        ours, theirs = (runs[len(runs) // 2 if median else 0].figure for runs in (own, others))
        quotient = ours / theirs
        return quotient if WORKLOADS[workload].higher_is_better else 1 / quotient


def markdown(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    return "\n".join(f"| {' | '.join(row)} |" for row in [header, ["---"] * len(header), *rows])


def report(results: Results) -> str:
    return "\n\n".join(
        [
            f"{results.model} on {results.machine}, llama-cpp-python {results.llama_cpp_python}.",
            "slotwise against llama-server; above 1, slotwise is better:",
            _ratios(results),
            "Best round [worst round], and the prompt tokens evaluated:",
            _figures(results),
            *(f"Failed: {failure}" for failure in results.failures),
        ]
    )


def _ratios(results: Results) -> str:
    columns = {peer: ([peer], OURS) for peer in results.rivals()}
    if len(columns) > 1:
        columns["best of them"] = (results.rivals(), OURS)
    if TWIN in results.flags:
        columns["noise"] = ([BASELINE], TWIN)
    if BASELINE in results.flags:
        columns[f"{BASELINE}, by medians"] = ([BASELINE], OURS, True)
    if BEFORE in results.flags:
        columns |= {BEFORE: ([BEFORE], OURS), f"{BEFORE}, by medians": ([BEFORE], OURS, True)}

    def cell(workload: str, column: str) -> str:
        ratio = results.ratio(workload, *columns[column])
        return "-" if ratio is None else f"{ratio:.2f}"

    rows = [[name, *(cell(name, column) for column in columns)] for name in results.workloads()]
    return markdown(["workload", *columns], rows)


def _figures(results: Results) -> str:
    def cell(workload: str, side: str) -> str:
        runs = results.ranked(workload, [side])
        return f"{runs[0].figure:.4g} [{runs[-1].figure:.4g}], {runs[0].evaluated:,}" if runs else "-"

    rows = [[name, WORKLOADS[name].unit, *(cell(name, side) for side in results.flags)] for name in results.workloads()]
    return markdown(["workload", "unit", *results.flags], rows)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="what `bench.race --json` wrote")
    print(report(Results.load(parser.parse_args().json)))


if __name__ == "__main__":
    main()
