"""CUDA's ordering rules, which every device keeps."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from bench_lib.errors import DeviceError


def test_work_in_a_stream_runs_in_order(rig):
    stream, first, second = rig.stream(), rig.cell(), rig.cell()
    gate = rig.hold(stream)
    stream.fill(first.span, 1)
    stream.copy(second.span, first.span)
    stream.fill(first.span, 2)
    assert (first.value, second.value) == (0, 0)
    gate.release()
    stream.synchronize()
    assert (first.value, second.value) == (2, 1)


def test_work_runs_though_nobody_waits_for_it(rig):
    assert not rig.is_stalled(rig.stream(), patience_s=20)


@pytest.mark.parametrize("blocking", [False, True])
def test_two_streams_have_no_order(rig, blocking):
    held, free, cell = rig.stream(blocking=blocking), rig.stream(blocking=blocking), rig.cell()
    rig.hold(held)
    held.fill(cell.span, 1)
    free.fill(cell.span, 2)
    free.synchronize()
    assert cell.value == 2


def test_legacy_stream_waits_for_earlier_work_in_blocking_streams(rig):
    blocking, legacy, cell = rig.stream(blocking=True), rig.device.legacy_stream, rig.cell()
    gate = rig.hold(blocking)
    blocking.fill(cell.span, 1)
    legacy.fill(cell.span, 2)
    assert rig.is_stalled(legacy)
    gate.release()
    rig.device.synchronize()
    assert cell.value == 2


def test_blocking_streams_wait_for_earlier_work_in_the_legacy_stream(rig):
    blocking, legacy, cell = rig.stream(blocking=True), rig.device.legacy_stream, rig.cell()
    gate = rig.hold(legacy)
    legacy.fill(cell.span, 1)
    blocking.fill(cell.span, 2)
    assert rig.is_stalled(blocking)
    gate.release()
    blocking.synchronize()
    assert cell.value == 2


def test_legacy_stream_does_not_wait_for_later_work(rig):
    blocking, cell = rig.stream(blocking=True), rig.cell()
    rig.device.legacy_stream.fill(cell.span, 1)
    filled = rig.mark(rig.device.legacy_stream)
    rig.hold(blocking)
    filled.synchronize()
    assert cell.value == 1


@pytest.mark.parametrize("legacy_is_held", [False, True])
def test_non_blocking_streams_and_the_legacy_stream_ignore_each_other(rig, legacy_is_held):
    streams, cell = [rig.stream(), rig.device.legacy_stream], rig.cell()
    held, free = reversed(streams) if legacy_is_held else streams
    rig.hold(held)
    held.fill(cell.span, 1)
    free.fill(cell.span, 2)
    free.synchronize()
    assert cell.value == 2


def test_a_record_in_the_legacy_stream_orders_two_blocking_streams(rig):
    first, second = rig.stream(blocking=True), rig.stream(blocking=True)
    rig.hold(first)
    rig.mark(rig.device.legacy_stream)
    assert rig.is_stalled(second)


def test_a_wait_in_the_legacy_stream_holds_blocking_streams(rig):
    producer, blocking = rig.stream(), rig.stream(blocking=True)
    rig.hold(producer)
    rig.device.legacy_stream.wait(rig.mark(producer))
    assert rig.is_stalled(blocking)


def test_a_wait_orders_two_streams(rig):
    producer, consumer, made, used = rig.stream(), rig.stream(), rig.cell(), rig.cell()
    gate = rig.hold(producer)
    producer.fill(made.span, 7)
    consumer.wait(rig.mark(producer))
    consumer.copy(used.span, made.span)
    assert rig.is_stalled(consumer)
    gate.release()
    consumer.synchronize()
    assert used.value == 7


def test_an_event_covers_only_what_came_before_its_record(rig):
    stream, cell = rig.stream(), rig.cell()
    stream.fill(cell.span, 1)
    event = rig.mark(stream)
    rig.hold(stream)
    stream.fill(cell.span, 2)
    event.synchronize()
    assert cell.value == 1


def test_recording_again_replaces_the_snapshot_but_not_for_an_earlier_wait(rig):
    held, free, early, late = (rig.stream() for _ in range(4))
    rig.hold(held)
    event = rig.mark(held)
    early.wait(event)
    free.record(event)
    late.wait(event)
    late.synchronize()
    assert event.is_done()
    assert rig.is_stalled(early)


def test_an_event_that_was_never_recorded_holds_nothing_even_if_recorded_later(rig):
    held, waiter, event = rig.stream(), rig.stream(), rig.event()
    event.synchronize()
    assert event.is_done()
    waiter.wait(event)
    rig.hold(held)
    held.record(event)
    waiter.synchronize()
    assert not event.is_done()


def test_synchronising_the_legacy_stream_covers_blocking_streams(rig):
    blocking, cell = rig.stream(blocking=True), rig.cell()
    rig.own(blocking.hold(0.05))
    blocking.fill(cell.span, 1)
    filled = rig.mark(blocking)
    rig.device.legacy_stream.synchronize()
    assert filled.is_done()


def test_synchronising_the_device_covers_every_stream(rig):
    streams = [rig.stream(), rig.stream(blocking=True), rig.device.legacy_stream]
    for stream, timeout_s in zip(streams, [0.1, 0.02, 0.02], strict=True):
        rig.own(stream.hold(timeout_s))
    events = [rig.mark(stream) for stream in streams]
    rig.device.synchronize()
    assert all(event.is_done() for event in events)


def test_a_copy_touches_pinned_memory_when_the_stream_gets_there(rig):
    stream, source, target = rig.stream(), rig.cell(), rig.cell()
    gate = rig.hold(stream)
    source.pinned.array[:] = 1
    stream.upload(source.span, source.pinned)
    stream.download(target.pinned, source.span)
    source.pinned.array[:] = 2
    assert not target.pinned.array.any()
    gate.release()
    stream.synchronize()
    assert set(target.pinned.array) == {2}


def test_events_time_what_lies_between_them(rig):
    stream = rig.stream()
    start = rig.mark(stream)
    rig.own(stream.hold(0.05))
    end = rig.mark(stream)
    end.synchronize()
    assert end.ms_since(start) >= 49  # The GPU's two clocks tick in steps.


def test_an_unfinished_or_unrecorded_event_has_no_time(rig):
    stream = rig.stream()
    start = rig.mark(stream)
    start.synchronize()
    rig.hold(stream)
    for end in (rig.mark(stream), rig.event()):
        with pytest.raises(DeviceError):
            end.ms_since(start)


def test_lanes_on_their_own_threads_keep_their_own_order(rig):
    def drive(first_value, cell):
        rig.device.attach_thread()
        copies, compute, event = rig.stream(), rig.stream(), rig.event()
        seen = []
        for value in range(first_value, first_value + 50):
            compute.fill(cell.span, value)
            compute.record(event)
            copies.wait(event)
            copies.download(cell.pinned, cell.span)
            copies.record(event)
            event.synchronize()
            seen.append(np.unique(cell.pinned.array).item())
        return seen

    cells = [rig.cell(4096) for _ in range(4)]
    with ThreadPoolExecutor(4) as pool:
        seen = [value for lane in pool.map(drive, range(0, 200, 50), cells) for value in lane]
    assert seen == list(range(200))
