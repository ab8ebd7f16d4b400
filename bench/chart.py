"""Draw a race's ratios as an SVG: `python -m bench.chart race.json > race.svg`."""

import argparse
import math
import sys
from collections.abc import Iterator
from html import escape
from pathlib import Path

from bench.results import BASELINE, Results

WIDTH, LEFT, RIGHT, TOP, BAR, GAP = 720, 130, 50, 76, 13, 10
COLOURS = ("#0969da", "#bf8700")


def comparisons(results: Results) -> dict[str, list[str]]:
    """The peers behind each bar of a workload, by the bar's caption."""
    rivals = results.rivals()
    bars = {"against its defaults": [BASELINE]} if BASELINE in rivals else {}
    if rivals != [BASELINE]:
        bars[f"against the best of: {', '.join(rivals)}"] = rivals
    return bars


def draw(results: Results) -> Iterator[str]:
    """Bars grow from 1 on a logarithmic scale, so twice as slow is as long as twice as fast."""
    bars = comparisons(results)
    found = {name: [results.ratio(name, peers) for peers in bars.values()] for name in results.workloads()}
    rows = {name: [ratio.median if ratio else None for ratio in ratios] for name, ratios in found.items()}
    powers = [math.log2(ratio) for ratios in rows.values() for ratio in ratios if ratio]
    low, high = math.floor(min([-1, *powers])), math.ceil(max([1, *powers]))
    pitch = len(bars) * BAR + GAP
    bottom = TOP + pitch * len(rows)

    def x(ratio: float) -> int:
        return round(LEFT + (math.log2(ratio) - low) / (high - low) * (WIDTH - LEFT - RIGHT))

    size = f'width="{WIDTH}" height="{bottom + 28}" viewBox="0 0 {WIDTH} {bottom + 28}"'
    yield f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="12" fill="#1f2328">'
    yield _rect(0, 0, WIDTH, bottom + 28, "#ffffff")
    yield _text(16, 22, "How many times better slotwise does than llama-server", 'font-size="15" font-weight="bold"')
    yield _text(16, 40, f"{results.model}; {results.machine}")
    for place, caption in enumerate(bars):
        yield _rect(16 + 180 * place, 50, 10, 10, COLOURS[place]) + _text(32 + 180 * place, 59, caption)
    for power in range(low, high + 1):
        yield _rect(x(2**power), TOP - 4, 1, bottom - TOP + 4, "#d1d9e0" if power else "#1f2328")
        yield _text(x(2**power), bottom + 16, f"{2**power:g}", 'text-anchor="middle"')
    for row, (name, ratios) in enumerate(rows.items()):
        yield _text(16, TOP + row * pitch + (pitch - GAP) // 2 + 4, name)
        for place, ratio in enumerate(ratios):
            if ratio:
                top, (start, end) = TOP + row * pitch + place * BAR, sorted([x(1), x(ratio)])
                yield _rect(start, top, max(end - start, 1), BAR - 1, COLOURS[place])
                yield _text(end + 5, top + BAR - 3, f"{ratio:.2f}", 'font-size="11"')
    yield "</svg>"


def _rect(x: int, y: int, width: int, height: int, colour: str) -> str:
    return f'<rect x="{x}" y="{y}" width="{width}" height="{height}" fill="{colour}"/>'


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("json", type=Path, help="what `bench.race --json` wrote")
    results = Results.load(parser.parse_args().json)
    if not results.runs or not results.rivals():
        sys.exit("that race has no ratios to draw")
    print("\n".join(draw(results)))


if __name__ == "__main__":
    main()
