"""One model's share of a run, as its charts and templates need it."""

from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd

from bench_lib.advice import Advice, Grid, advise_on, pareto_front
from bench_lib.results import Cell, CellResult, ModelInfo
from bench_lib.store.run import Run


@dataclass
class ModelView:
    run: Run
    name: str
    info: ModelInfo | None
    cells: list[CellResult]
    damage: list[str] = field(default_factory=list)
    """Tables that could not be read. Their charts go without them."""

    @property
    def measured(self) -> list[CellResult]:
        return [cell for cell in self.cells if cell.samples_per_s and cell.latency_p50_ms]

    @property
    def batches(self) -> list[int]:
        return sorted({cell.batch for cell in self.cells})

    @property
    def stream_counts(self) -> list[int]:
        return sorted({cell.streams for cell in self.cells})

    @property
    def fastest(self) -> CellResult | None:
        """Among the cells whose answers were right."""
        right = [cell for cell in self.measured if cell.status == "ok"]
        return max(right, key=lambda cell: cell.samples_per_s or 0, default=None)

    @property
    def advice(self) -> list[Advice]:
        return advise_on(Grid.of(self.run, self.info)) if self.info else []

    @property
    def front(self) -> list[CellResult]:
        return pareto_front(Grid.of(self.run, self.info).cells) if self.info else []

    def at(self, batch: int, streams: int) -> CellResult | None:
        return next((cell for cell in self.cells if (cell.batch, cell.streams) == (batch, streams)), None)

    def heat(self, result: CellResult) -> float:
        """The cell's throughput as a share of the model's highest."""
        return (result.samples_per_s or 0) / max(cell.samples_per_s or 0 for cell in self.measured)

    def requests(self, result: CellResult) -> pd.DataFrame:
        return self._read(self.run.requests, result.cell)

    def telemetry(self, result: CellResult) -> pd.DataFrame:
        return self._read(self.run.telemetry, result.cell)

    def _read(self, table: Callable[[Cell], pd.DataFrame], cell: Cell) -> pd.DataFrame:
        try:
            return table(cell)
        except (OSError, ValueError):
            if (remark := f"The saved {table.__name__} of {cell} cannot be read.") not in self.damage:
                self.damage.append(remark)
            return table(Cell(cell.model, 0, 0))  # No such cell: the columns, and no rows.


def model_views(run: Run) -> list[ModelView]:
    infos = {info.name: info for info in run.header.models}
    cells = sorted(run.cells, key=lambda result: result.cell)
    return [
        ModelView(run, name, infos.get(name), [cell for cell in cells if cell.model == name])
        for name in dict.fromkeys([*(cell.model for cell in run.cells), *infos])
    ]
