"""Warnings that a cell's figures are not what they seem."""

from collections.abc import Iterator

from bench_lib.findings import Finding
from bench_lib.results import CellResult


def caveats(result: CellResult) -> Iterator[Finding]:
    if result.stopped == "overloaded":
        yield Finding(
            kind="overloaded",
            severity="warning",
            message="requests arrived faster than they were answered, so the latency only shows how long the test ran.",
            cause="The rate is above what the lanes can serve.",
            cure="Lower --rate. A run without it shows the most that they can serve.",
        )
    if result.stopped and result.limit == "harness":
        yield Finding(
            kind="harness-bound",
            severity="warning",
            message="the lanes spent much of their time waiting for streambench, so the engine can serve more "
            "requests than this. The compute time may include some of that waiting.",
            cause="A request is over in less time than Python needs to queue the next.",
            cure="Use a larger batch, fewer streams, or --no-transfers.",
            evidence={"queries_per_s": result.queries_per_s, "latency_p50_ms": result.latency_p50_ms},
        )
