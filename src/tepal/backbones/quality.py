"""The networks that `--quality` chooses from. The command line imports this, so no NumPy."""

from typing import Literal, NamedTuple

from tepal.backbones.registry import DEFAULT_BACKBONE

Quality = Literal["auto", "fast", "best"]


class QualityLevel(NamedTuple):
    """A backbone at an input size. `cost` is its CPU time per photo, relative to the fast level."""

    backbone: str
    size: int
    cost: float


# By cost. The costs are constants, so that the choice is the same on every machine.
QUALITY_LEVELS = (
    QualityLevel(DEFAULT_BACKBONE, 224, 1),
    QualityLevel("dinov2-base", 224, 4),
    QualityLevel("dinov2-large", 224, 14),
    QualityLevel("dinov2-large", 336, 36),
)
FAST_LEVEL, BEST_LEVEL = QUALITY_LEVELS[0], QUALITY_LEVELS[-1]
AUTO_BUDGET = 2000 * QUALITY_LEVELS[2].cost
SUFFICIENT_ACCURACY = 0.97  # above this cross-validated macro top-1, `auto` keeps the fast level


def select_affordable_level(photo_count: int) -> QualityLevel:
    """Return the best level that embeds `photo_count` photos, after the fast one, within budget."""
    max_cost = AUTO_BUDGET / photo_count - FAST_LEVEL.cost
    return next((level for level in QUALITY_LEVELS[::-1] if level.cost <= max_cost), FAST_LEVEL)
