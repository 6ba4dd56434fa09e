"""Read a page as a person would, without a browser."""

import re
from html import unescape

from bench_lib.findings import Finding

FINDING = Finding(
    kind="off-stream-work",
    severity="error",
    message='output "boxes" was wrong while its lane was held.',
    provocation="Held the lane behind a gate, with fresh inputs queued after it.",
    cause="Some work runs on another stream, such as a cudaMemset on the legacy stream.",
    cure='Use cudaMemsetAsync, or declare the layout:\n[models.outputs.boxes]\nlayout = "counted"',
    model="detector",
    batch=8,
    streams=2,
    evidence={"output": "boxes", "index": [0, 0], "expected": 12, "actual": 19},
    reproduce="streambench check detector.onnx --batch 8",
)


def visible_text(page):
    markup = re.sub(r"<(script|style|title)\b.*?</\1>", "", page.read_text(), flags=re.S)
    return " ".join(unescape(re.sub(r"<[^>]+>", " ", markup)).split())
