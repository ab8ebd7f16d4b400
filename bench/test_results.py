"""The race's statistics. `make test` runs these too."""

from bench.results import Ratio, Results, Run


def test_an_interval_narrows_with_more_rounds() -> None:
    assert Ratio.of([3, 1, 2, 5, 4]) == (3, 1, 5)
    assert Ratio.of(range(1, 12)) == (6, 3, 9)


def test_a_slow_round_cancels_out_and_a_failed_run_leaves_its_round_out() -> None:
    seconds = {"slotwise": {0: 1.0, 1: 9.0, 2: 2.0}, "default": {0: 2.0, 1: 18.0}, "kvu": {0: 3.0, 1: 27.0, 2: 6.0}}
    runs = [Run("shared", side, turn, figure, 0) for side, rounds in seconds.items() for turn, figure in rounds.items()]
    assert Results("", "", "", {}, runs).ratio("shared", ["default", "kvu"]) == (2, 2, 2)
