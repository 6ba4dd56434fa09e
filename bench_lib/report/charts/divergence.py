"""Where a wrong answer starts: the error from node to node, and its place in the image."""

from html import escape

import numpy as np

from bench_lib.errors import InputError
from bench_lib.findings import Finding
from bench_lib.npz import read_npz
from bench_lib.report.charts.chart import Chart, Spec, colour, rounded
from bench_lib.store.run import Run
from bench_lib.tensors import Arrays

# A log axis has no zero. This is below the rounding of fp32.
EXACT = 1e-9


def finding_charts(run: Run, finding: Finding) -> list[Chart]:
    try:
        saved = read_npz(run.folder / finding.saved / "divergence.npz") if finding.saved else {}
    except InputError:  # Most findings have none, and evidence may be pruned.
        return []
    charts = [_error_by_layer(saved, finding.node)] if len(saved.get("nodes", ())) else []
    return charts + ([_error_map(saved)] if "map" in saved else [])


def _error_by_layer(saved: Arrays, culprit: str | None) -> Chart:
    nodes, errors = saved["nodes"].tolist(), saved["errors"]
    is_finite = np.isfinite(errors)
    heights = rounded(
        np.where(is_finite, errors, max(errors[is_finite].max(initial=0), 1) * 10).clip(EXACT), 3
    )
    labels = [
        f"{escape(node)}<br>{f'{error:.3g}' if np.isfinite(error) else 'not finite, or another shape'}"
        for node, error in zip(nodes, errors, strict=True)
    ]

    def points(places: list[int]) -> Spec:
        return {
            "type": "scatter",
            "x": [place + 1 for place in places],
            "y": [heights[place] for place in places],
            "hoverinfo": "text",
            "hovertext": [labels[place] for place in places],
        }

    line = {"mode": "lines+markers", "line": {"color": colour(0), "width": 1}, "marker": {"size": 4}}
    mark = {"mode": "markers", "marker": {"color": "var(--bad)", "symbol": "diamond", "size": 12}}
    return Chart(
        "Error by layer",
        "Each node that has a counterpart in the reference. The diamond is where the error starts.",
        [
            points(list(range(len(nodes)))) | line,
            points([n for n, node in enumerate(nodes) if node == culprit]) | mark,
        ],
        {
            "xaxis": {"title": {"text": "node, in running order"}, "tickformat": "d"}
            | ({"dtick": 1} if len(nodes) < 10 else {}),
            "yaxis": {
                "title": {"text": "relative error"},
                "type": "log",
                "exponentformat": "power",
                "dtick": 1,
            },
        },
    )


def _error_map(saved: Arrays) -> Chart:
    image, (row_step, column_step) = saved["map"], saved["map_steps"].tolist()
    heat_map = {
        "type": "heatmap",
        "z": [rounded(row, 3) for row in np.nan_to_num(image, nan=np.inf, posinf=np.inf)],
        "dx": column_step,
        "dy": row_step,
        "zmin": 0,
        "colorscale": [[0, "var(--cold)"], [1, "var(--bad)"]],
        "colorbar": {"thickness": 10, "outlinewidth": 0},
        "hovertemplate": "row %{y}, column %{x}: %{z}<extra></extra>",
    }
    axis = {"showgrid": False, "constrain": "domain", "tickformat": "d"}
    return Chart(
        "Where the errors lie",
        f"The largest error over the channels of {saved['map_tensor']}."
        + ("" if np.isfinite(image).all() else " Gaps are NaN or infinite."),
        [heat_map],
        {
            "xaxis": axis | {"title": {"text": "column"}},
            "yaxis": axis | {"title": {"text": "row"}, "autorange": "reversed", "scaleanchor": "x"},
        },
    )
