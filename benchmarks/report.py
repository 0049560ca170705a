"""Rounds, and how figures are printed."""

import statistics
from collections.abc import Callable

ROUNDS = 3


def medians(sides: dict[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """The sides take turns, so that a slow spell of the machine falls on all of them."""
    results = [{name: measure() for name, measure in sides.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in sides}


def show(title: str, figures: dict[str, str], verdict: str, *, met: bool) -> bool:
    print(f"\n{title}")
    for name, figure in figures.items():
        print(f"  {name:<44}{figure}")
    print(f"  {'met' if met else 'MISSED'}: {verdict}", flush=True)
    return met


def in_ms(seconds: dict[str, float]) -> dict[str, str]:
    return {name: f"{value * 1000:,.1f} ms" for name, value in seconds.items()}
