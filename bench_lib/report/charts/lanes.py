"""When each lane computed, so that overlap and gaps can be seen."""

from bench_lib.report.charts.chart import Chart, colour, rounded
from bench_lib.report.model_view import ModelView
from bench_lib.report.timeline import has_timeline, stretch
from bench_lib.report.wording import count

REQUESTS_A_LANE = 12
ROW_PX = 34


def lane_timeline(model: ModelView) -> Chart | None:
    """Of the cell with the most streams at the smallest batch, where launches and gaps weigh most."""
    result = max(model.measured, key=lambda result: (result.streams, -result.batch))
    if not has_timeline(requests := model.requests(result)):
        return None
    shown = stretch(requests, REQUESTS_A_LANE * result.streams)
    bars = {
        "type": "bar",
        "orientation": "h",
        "y": [f"lane {lane}" for lane in shown["lane"]],
        "base": rounded((shown["compute_start_s"] - shown["compute_start_s"].min()) * 1e3, digits=6),
        "x": rounded(shown["compute_ms"]),
        "marker": {"color": colour(0), "line": {"color": "var(--card)", "width": 1}},
        "hovertemplate": "%{y}: %{value} ms of compute<extra></extra>",
    }
    overlap = f" On average {result.overlap:.2f} lanes compute at once." if result.overlap else ""
    return Chart(
        "Timeline",
        f"Each bar is one inference, with batch {result.batch} on {count(result.streams, 'stream')}.{overlap}",
        [bars],
        {
            "barmode": "overlay",
            "xaxis": {"title": {"text": "ms"}},
            "yaxis": {
                "categoryorder": "array",
                "categoryarray": [f"lane {n}" for n in range(result.streams)][::-1],
            },
        },
        height_px=70 + ROW_PX * result.streams,
        wide=True,
    )
