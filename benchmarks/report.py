"""Rounds, and how figures are printed."""

import statistics
from collections.abc import Callable

ROUNDS = 3


def medians(systems: dict[str, Callable[[], float]], rounds: int = ROUNDS) -> dict[str, float]:
    """Alternates the systems, so a slow period of the machine affects all of them."""
    results = [{name: measure() for name, measure in systems.items()} for _ in range(rounds)]
    return {name: statistics.median(result[name] for result in results) for name in systems}


def show(title: str, figures: dict[str, str], summary: str, *, met: bool) -> bool:
    print(f"\n{title}")
    for name, figure in figures.items():
        print(f"  {name:<44}{figure}")
    print(f"  {'met' if met else 'MISSED'}: {summary}", flush=True)
    return met


def in_ms(seconds: dict[str, float]) -> dict[str, str]:
    return {name: f"{value * 1000:,.1f} ms" for name, value in seconds.items()}
