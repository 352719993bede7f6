"""How much may be asked for. Each limit is checked before the work or the memory that it guards is spent."""

from data_builders.errors import TaskDescError

LIMITS = {
    "shots": 10_000,
    "repeats": 1_000,
    "models in an audit": 20,
    "concurrency": 1_024,
    "n_layer": 1_000,
    "n_embd": 65_536,
    "n_inner": 262_144,
    "cells in a grid": 20_000,
    "examples to score": 5_000_000,
    "examples to train on at once": 50_000_000,
    "calls in an audit": 5_000_000,
    "calls in a search": 1_000_000,
    "descriptions, with their ablations and controls": 1_000,
    "episodes in a family's split": 1_000_000,
    "levels in a dataset": 1_000,
    "rows in a dataset": 500_000_000,
}


def check_limit(name: str, amount: int, made_of: str = "") -> None:
    """`made_of` names the settings that the amount is computed from."""
    if amount > LIMITS[name]:
        source = f" ({made_of})" if made_of else ""
        raise TaskDescError(f"{amount:,}{source} is too many for {name}. The limit is {LIMITS[name]:,}.")
