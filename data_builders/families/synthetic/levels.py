"""Turn a level's information in nats into the widths of the windows that bound a and b, and draw such windows."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from data_builders.errors import TaskDescError
from data_builders.family import TOLERANCE_NATS, Level, name_for


@dataclass(frozen=True)
class WindowLevel(Level):
    """A synthetic level: its pairs of window widths (Ra, Rb), and the share of episodes that has each pair."""

    nats: float = 0.0  # Equation 6: ln((p−1)² / mean(Ra·Rb))
    widths: tuple[tuple[int, int], ...] = ()
    shares: tuple[float, ...] = (1.0,)


def choose_level(p: int, info_nats: float = 0.0, widths: Sequence[int] | None = None) -> WindowLevel:
    """Return the level with these widths or, without them, the one that gives `info_nats`."""
    n = p - 1
    if widths is None:
        return _level_from_nats(n, info_nats)
    if len(widths) != 2 or not all(1 <= width <= n for width in widths):
        raise TaskDescError(f"widths must be two numbers from 1 to {n} at p = {p}, not {list(widths)}.")
    ra, rb = widths
    level = _exact_level(n, ra * rb)
    if level.widths == ((ra, rb),):
        return level
    return WindowLevel(f"{level.name}_{ra}x{rb}", level.nats, ((ra, rb),))


def square_levels(p: int) -> list[WindowLevel]:
    """Return up to ten levels, from no information to all of it, whose windows are as wide for a as for b."""
    widths = np.linspace(p - 1, 1, 10).round().astype(int).tolist()
    return [_exact_level(p - 1, width * width) for width in dict.fromkeys(widths)]


def blend(p: int, parts: Sequence[tuple[WindowLevel, float]]) -> WindowLevel:
    """Return a level that draws each episode from one of these levels, by their shares."""
    widths = tuple(pair for level, _ in parts for pair in level.widths)
    shares = tuple(share * within for level, share in parts for within in level.shares)
    nats = abs(math.log((p - 1) ** 2 / np.dot(np.prod(widths, axis=1), shares)))
    return WindowLevel(name_for(nats), nats, widths, shares)


def can_be_wrong(p: int, level: WindowLevel) -> bool:
    """Return whether the level can be wrong for every task.

    A window over more than half of the range always holds the middle value.
    """
    return all(2 * min(pair) <= p - 1 for pair in level.widths)


def window_starts(p: int, value: np.ndarray, width: np.ndarray | int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last start of the windows of this width that hold the value and lie inside 1..p−1."""
    return np.maximum(1, value - width + 1), np.minimum(value, p - width)


def _level_from_nats(n: int, nats: float) -> WindowLevel:
    most = 2 * math.log(n)
    if not 0 <= nats <= most + TOLERANCE_NATS:
        raise TaskDescError(
            f"info_nats = {nats} is impossible at p = {n + 1}: a description holds from 0 to "
            f"2·ln(p−1) = {most:.4f} nats."
        )
    is_product = np.zeros(n * n + 1, dtype=bool)
    for width in range(1, n + 1):
        is_product[width * width : width * n + 1 : width] = True
    products = np.flatnonzero(is_product)
    wanted = n * n / math.exp(nats)
    gaps = np.abs(np.log(products / wanted))
    if gaps.min() <= TOLERANCE_NATS + 1e-12:
        return _exact_level(n, int(products[gaps.argmin()]))
    low, high = int(products[products < wanted][-1]), int(products[products > wanted][0])
    share = (wanted - low) / (high - low)
    return WindowLevel(name_for(nats), nats, (_squarest(low), _squarest(high)), (1 - share, share))


def _exact_level(n: int, product: int) -> WindowLevel:
    nats = math.log(n * n / product)
    return WindowLevel(name_for(nats), nats, (_squarest(product),))


def _squarest(product: int) -> tuple[int, int]:
    ra = max(divisor for divisor in range(1, math.isqrt(product) + 1) if product % divisor == 0)
    return ra, product // ra


def draw_windows(p: int, level: WindowLevel, rng: np.random.Generator, values: np.ndarray) -> np.ndarray:
    """Draw a window around each a and b: [episode, (a, b)] → [episode, (a_low, a_high, b_low, b_high)]."""
    widths = rng.choice(level.widths, len(values), p=level.shares)
    low = rng.integers(*window_starts(p, values, widths), endpoint=True)
    return np.stack([low, low + widths - 1], axis=2).reshape(-1, 4)
