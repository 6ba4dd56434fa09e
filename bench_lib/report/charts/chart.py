"""A chart is a Plotly figure as plain data, which is many times quicker to build than Plotly's objects.

Colours are written `var(--name)`. The page fills them in from its style sheet, so charts follow its theme.
Plotly reads tags in text, so pass users' text through `html.escape`.
"""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

Spec = dict[str, Any]

# Shape repeats what colour says, for readers who cannot tell the colours apart.
SYMBOLS = ("circle", "square", "diamond", "triangle-up", "cross", "x")


@dataclass(frozen=True)
class Chart:
    title: str
    caption: str
    traces: list[Spec]
    layout: Spec
    height_px: int = 320
    wide: bool = False

    @property
    def figure(self) -> Spec:
        return {"data": self.traces, "layout": self.layout}


def colour(place: int, variant: str = "") -> str:
    return f"var(--series-{place % len(SYMBOLS) + 1}{variant})"


def rounded(values: Iterable[float], digits: int = 4) -> list[float | None]:
    """Short in JSON. A missing value becomes a gap in the line."""
    return [float(f"{value:.{digits}g}") if math.isfinite(value) else None for value in values]


def log_axis(title: str, values: Sequence[float]) -> Spec:
    """Linear where the values lie close. Ticks are in full, since Plotly labels 200 as a small 2."""
    decades = math.log10(max(values) / min(values))
    axis: Spec = {"title": {"text": title}, "type": "log", "tickformat": ",~r"}
    return axis | ({"type": "linear"} if decades < 0.7 else {"dtick": "D2" if decades < 2.5 else 1})
