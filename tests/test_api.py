import re
from pathlib import Path

import pytest

import bench_lib
from tests.workloads import Scripted

DOCS = Path(__file__).parents[1] / "docs/python.md"


def test_the_documented_examples_run_and_name_the_whole_interface(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", DOCS.read_text(), re.DOTALL):
        exec(example, names)
    assert names["checked"].exit_status == 0
    assert names["measured"].cells[0].status == "ok"
    assert all(re.search(rf"`{name}\b", DOCS.read_text()) for name in bench_lib.__all__)


def test_a_users_own_workload_is_checked_like_any_engine(tmp_path):
    def skip_last(x, y, context):
        y[:, :-1] = x[:, :-1]

    outcome = bench_lib.check(lambda device: Scripted(skip_last), store=tmp_path, runtime="onnxruntime")
    assert (outcome.exit_status, [finding.kind for finding in outcome.findings]) == (1, ["unwritten-output"])


def test_bad_input_raises_the_documented_error(tmp_path):
    with pytest.raises(bench_lib.StreambenchError, match="--batch"):
        bench_lib.run("builtin:resnet", batch=[0], store=tmp_path)
