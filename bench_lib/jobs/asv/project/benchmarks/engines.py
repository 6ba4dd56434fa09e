"""Every cell of bench.toml, with the model, the batch size and the stream count as parameters."""

from pathlib import Path

from bench_lib.jobs.asv import tracks

PROJECT = Path(__file__).parent.parent


class Cells(tracks.Cells, suite=PROJECT / "bench.toml", store=PROJECT / "reports"):
    pass
