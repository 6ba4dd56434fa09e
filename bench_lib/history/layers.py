"""Which layers got slower between two profiled runs."""

import math
from collections.abc import Iterator

from bench_lib.record import Record
from bench_lib.results import LayerProfile

# A layer is named only if it changed by this share of itself, and by this share of the whole inference.
LEAST_CHANGE = 0.1
LEAST_SHARE = 0.02


class SlowerLayer(Record):
    model: str
    batch: int
    layer: str
    a_ms: float | None
    """None for a layer that is new, as those that a new TensorRT fuses differently are."""
    b_ms: float

    @property
    def added_ms(self) -> float:
        return self.b_ms - (self.a_ms or 0)


def slower_layers(a: LayerProfile, b: LayerProfile, noise: float) -> list[SlowerLayer]:
    """Those that add the most come first. `noise` is the 95% margin between two runs of the same thing."""
    return sorted(_slower(a, b, noise), key=lambda layer: -layer.added_ms)


def _slower(a: LayerProfile, b: LayerProfile, noise: float) -> Iterator[SlowerLayer]:
    olds = {layer.name: layer for layer in a.layers}
    least_ms = LEAST_SHARE * sum(layer.median_ms for layer in a.layers)
    for new in b.layers:
        old = olds.get(new.name)
        found = SlowerLayer(
            model=b.model,
            batch=b.batch,
            layer=new.name,
            a_ms=old.median_ms if old else None,
            b_ms=new.median_ms,
        )
        doubt = (
            max(LEAST_CHANGE, math.hypot(noise, old.margin or 0, new.margin or 0)) * old.median_ms
            if old
            else 0
        )
        if found.added_ms > max(least_ms, doubt):
            yield found
