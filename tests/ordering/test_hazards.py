import random

import pytest

from bench_lib.ordering import footprint
from bench_lib.ordering.operations import LEGACY
from tests.ordering.traces import Trace, every_hazard

OUT = [["out", 0, 4]]


@pytest.mark.parametrize("blocking", [False, True])
def test_a_legacy_memset_races_only_with_a_non_blocking_stream(trace, blocking):
    lane = trace.stream(blocking=blocking)
    clear = trace.work(LEGACY, writes=OUT)
    decode = trace.work(lane, writes=OUT)
    assert trace.pairs() == ([] if blocking else [(clear, decode)])


@pytest.mark.parametrize("barrier", [False, True])
def test_two_blocking_streams_are_ordered_only_by_a_legacy_action_between_them(trace, barrier):
    one, other = trace.stream(blocking=True), trace.stream(blocking=True)
    write = trace.work(one, writes=OUT)
    if barrier:
        trace.add("record", stream=LEGACY, event="e")
    read = trace.work(other, reads=OUT)
    assert trace.pairs() == ([] if barrier else [(write, read)])


def test_a_wait_binds_to_the_record_before_it(trace):
    producer, consumer = trace.stream(blocking=False), trace.stream(blocking=False)
    trace.link(producer, consumer, "e")
    write = trace.work(producer, writes=OUT)
    trace.add("record", stream=producer, event="e")
    read = trace.work(consumer, reads=OUT)
    assert trace.pairs() == [(write, read)]


def test_an_event_that_was_never_recorded_orders_nothing(trace):
    one, other = trace.stream(blocking=True), trace.stream(blocking=True)
    write = trace.work(one, writes=OUT)
    trace.add("wait", stream=LEGACY, event="e")
    trace.add("sync_event", event="e")
    read = trace.work(other, reads=OUT)
    assert trace.pairs() == [(write, read)]


def test_synchronising_the_legacy_stream_covers_blocking_streams_and_no_others(trace):
    write = trace.work(trace.stream(blocking=False), writes=OUT)
    trace.work(trace.stream(blocking=True), writes=[["covered", 0, 4]])
    trace.add("sync_stream", stream=LEGACY)
    read = trace.add("host", reads=[["covered", 0, 4], *OUT])
    assert trace.pairs() == [(write, read)]


def test_a_racing_write_does_not_hide_the_one_that_it_raced_with(trace):
    one, other = trace.stream(blocking=False), trace.stream(blocking=False)
    first, second, read = (
        trace.work(one, writes=OUT),
        trace.work(other, writes=OUT),
        trace.work(other, reads=OUT),
    )
    assert trace.pairs() == [(first, second), (first, read)]


def test_ranges_race_only_where_they_overlap_however_large(trace):
    one, other = trace.stream(blocking=False), trace.stream(blocking=False)
    trace.work(one, writes=[["arena", 0, 2**70]])
    trace.work(other, writes=[["arena", 2**70, 8], ["arena", 5, 0]])
    trace.work(other, reads=[["arena", 2**70 - 1, 8]])
    assert [hazard.overlap for hazard in trace.hazards()] == [range(2**70 - 1, 2**70)]


def random_trace(rng):
    trace = Trace()
    streams = [LEGACY, *(trace.stream(blocking=rng.random() < 0.5) for _ in range(rng.randint(1, 5)))]
    widest, events = rng.choice([3, 12, 40]), rng.choice(["e", "efg"])
    weights = {
        "work": 8,
        "host": 1,
        "record": 4,
        "wait": 4,
        "sync_event": 1,
        "sync_stream": 1,
        "sync_device": 0.2,
    }
    weights = {op: weight * rng.random() for op, weight in weights.items()}

    correct_lines = rng.choice([0, 15, 30])  # The model takes short cuts until a buffer's first hazard.

    def accesses():
        return [[rng.choice("ab"), rng.randrange(24), rng.randrange(widest)] for _ in range(rng.randrange(3))]

    for op in rng.choices(list(weights), list(weights.values()), k=rng.randint(5, 60)):
        keys = {"reads": accesses(), "writes": accesses()} if op in ("work", "host") else {}
        trace.add(op, stream=rng.choice(streams), event=rng.choice(events), **keys)
        if len(trace) < correct_lines and trace.hazards():
            trace.pop()
    return trace


@pytest.mark.parametrize(
    ("page_pieces", "traces"),
    [(3, 250), pytest.param(footprint.MAX_PAGE_PIECES, 1000, marks=pytest.mark.slow)],
)
def test_the_model_agrees_with_brute_force(page_pieces, traces, monkeypatch):
    monkeypatch.setattr(footprint, "MAX_PAGE_PIECES", page_pieces)
    rng = random.Random(page_pieces)
    for _ in range(traces):
        trace = random_trace(rng)
        truth = every_hazard(trace)
        found = [(h.first.line, h.second.line, h.buffer, h.kind) for h in trace.hazards()]
        nearest = {second: first for first, second, _, _ in sorted(truth)}
        assert set(found) <= truth, trace.text()
        assert [(second, first) for first, second, _, _ in found] == sorted(nearest.items()), trace.text()
