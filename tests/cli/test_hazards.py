import pytest

from tests.ordering.traces import Trace

OUT = [["out", 0, 4]]


@pytest.fixture
def hazards(streambench, tmp_path):
    def run(trace, *flags, status=1):
        (tmp_path / "trace.jsonl").write_text(trace.text())
        return streambench("hazards", "trace.jsonl", *flags, status=status)

    return run


def test_the_json_lists_every_repeat_and_the_terminal_counts_them(hazards):
    trace = Trace()
    lane, pairs = trace.stream(blocking=False), []
    for frame in range(50):
        clear = trace.work("legacy", writes=OUT, label=f"clear {frame}")
        pairs.append((clear, trace.work(lane, reads=[["out", 2, 99]])))
        trace.add("sync_device")

    listed = hazards(trace, "--json").json["hazards"]
    assert [(hazard["first"], hazard["second"]) for hazard in listed] == pairs
    assert listed[0].items() >= {"buffer": "out", "kind": "read-after-write", "offset": 2, "bytes": 2}.items()
    shown = hazards(trace).stdout
    assert shown.count("Cure:") == 1
    assert "(50 times)" in shown
    assert 'Put line 2 on stream "s0": use the async form' in shown


@pytest.mark.slow
def test_the_cure_that_is_given_removes_the_hazard(hazards):
    trace = Trace()
    producer, consumer = trace.stream(blocking=True), trace.stream(blocking=True)
    trace.work(producer, writes=OUT)
    trace.work(consumer, reads=OUT)
    assert (
        'on stream "s0" after line 3, and make stream "s1" wait for it before line 4' in hazards(trace).stdout
    )

    read = trace.pop()
    trace.link(producer, consumer)
    trace.append(read)
    assert hazards(trace, status=0).stdout == "no hazards in 6 operations.\n"


def test_a_name_cannot_drive_the_terminal(hazards):
    trace = Trace()
    trace.work("legacy", writes=[["[red]\x1b[2J", 0, 4]], label={"any": "value"}, source=7)
    trace.add("host", reads=[["[red]\x1b[2J", 0, 4]])
    assert r'"[red]\x1b[2J"' in hazards(trace).stdout


def test_a_trace_without_accesses_is_not_called_clean(hazards):
    trace = Trace()
    trace.work("legacy", write=OUT)
    result = hazards(trace, status=0)
    assert "nothing to check" in result.stderr
    assert result.stdout == ""


def test_a_missing_trace_is_bad_input(streambench):
    assert "cannot read absent.jsonl" in streambench("hazards", "absent.jsonl", status=2).stderr
