from contextlib import suppress

import pytest

from bench_lib.errors import CaptureError, EngineError


def test_captured_work_is_recorded_and_runs_on_each_launch(rig):
    stream, other, source, target = rig.stream(), rig.stream(), rig.cell(), rig.cell()
    stream.fill(source.span, 1)
    graph = rig.own(stream.capture(lambda: stream.copy(target.span, source.span)))
    stream.synchronize()
    assert target.value == 0
    for value, launcher in [(2, stream), (3, other)]:
        launcher.fill(source.span, value)
        graph.launch(launcher)
        launcher.synchronize()
        assert target.value == value


def test_a_launch_takes_its_turn_in_the_stream(rig):
    stream, cell = rig.stream(), rig.cell()
    graph = rig.own(stream.capture(lambda: stream.fill(cell.span, 1)))
    gate = rig.hold(stream)
    graph.launch(stream)
    assert rig.is_stalled(stream)
    assert cell.value == 0
    gate.release()
    stream.synchronize()
    assert cell.value == 1


def test_a_capture_follows_a_fork_and_its_join(rig):
    stream, side = rig.stream(), rig.stream()
    first, second, third = rig.cell(), rig.cell(), rig.cell()

    def enqueue():
        stream.fill(first.span, 5)
        side.wait(rig.mark(stream))
        side.copy(second.span, first.span)
        stream.wait(rig.mark(side))
        stream.copy(third.span, second.span)

    graph = rig.own(stream.capture(enqueue))
    side.synchronize()
    assert second.value == 0
    graph.launch(stream)
    stream.synchronize()
    assert third.value == 5


def test_legacy_work_beside_a_non_blocking_capture_runs_once_and_is_left_out(rig):
    stream, kept, escaped = rig.stream(), rig.cell(), rig.cell()

    def enqueue():
        rig.device.legacy_stream.fill(escaped.span, 1)
        stream.fill(kept.span, 1)

    graph = rig.own(stream.capture(enqueue))
    rig.device.synchronize()
    assert (kept.value, escaped.value) == (0, 1)
    stream.fill(escaped.span, 2)
    graph.launch(stream)
    stream.synchronize()
    assert (kept.value, escaped.value) == (1, 2)


def leave_a_fork_unjoined(rig, stream, cell, outside):
    side = rig.stream()
    side.wait(rig.mark(stream))
    side.fill(cell.span, 9)


def swallow_a_refusal(rig, stream, cell, outside):
    with suppress(CaptureError):
        stream.synchronize()


def fail_in_the_engine(rig, stream, cell, outside):
    raise EngineError("the engine refused.")


ILLEGAL = {
    "stream sync": lambda rig, stream, cell, outside: stream.synchronize(),
    "device sync": lambda rig, stream, cell, outside: rig.device.synchronize(),
    "event sync": lambda rig, stream, cell, outside: rig.mark(stream).synchronize(),
    "event query": lambda rig, stream, cell, outside: rig.mark(stream).is_done(),
    "outside event": lambda rig, stream, cell, outside: stream.wait(outside),
    "legacy work": lambda rig, stream, cell, outside: rig.device.legacy_stream.fill(cell.span, 9),
    "allocation": lambda rig, stream, cell, outside: rig.own(rig.device.allocate(8)),
    "nested capture": lambda rig, stream, cell, outside: stream.capture(lambda: None),
    "unjoined fork": leave_a_fork_unjoined,
    "swallowed refusal": swallow_a_refusal,
    "engine error": fail_in_the_engine,
}


@pytest.mark.parametrize("illegal", ILLEGAL.values(), ids=ILLEGAL)
def test_an_illegal_capture_fails_and_leaves_the_stream_usable(rig, illegal):
    stream, cell = rig.stream(blocking=True), rig.cell()
    outside = rig.mark(rig.probe)

    def enqueue():
        stream.fill(cell.span, 9)
        illegal(rig, stream, cell, outside)

    with pytest.raises(CaptureError):
        stream.capture(enqueue)
    stream.fill(cell.span.part(0, 4), 1)
    rig.device.synchronize()
    assert cell.read() == [1, 1, 1, 1, 0, 0, 0, 0]


def test_the_legacy_stream_cannot_be_captured(device):
    with pytest.raises(CaptureError):
        device.legacy_stream.capture(lambda: None)


def test_another_exception_passes_through_and_ends_the_capture(rig):
    stream, cell = rig.stream(), rig.cell()
    with pytest.raises(ZeroDivisionError):
        stream.capture(lambda: 1 / 0)
    stream.fill(cell.span, 1)
    stream.synchronize()
    assert cell.value == 1
