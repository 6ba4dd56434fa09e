import random

from bench_lib.ordering import footprint
from bench_lib.ordering.footprint import Footprint, Touch
from bench_lib.ordering.operations import Work


def test_a_footprint_in_many_pages_answers_as_a_plain_array_does(monkeypatch):
    monkeypatch.setattr(footprint, "MAX_PAGE_PIECES", 4)
    rng, work = random.Random(0), Work(stream="a")

    def some_range():
        start = rng.randrange(300)
        return start, start + rng.choice([1, 1, 1, 2, 3, 5, rng.randint(1, 100)])

    pieces, last_lines = Footprint(Touch(1, 7, 8, True, work)), [int(byte == 7) for byte in range(400)]
    for line in range(2, 5000):
        start, end = some_range()
        pieces.add(Touch(line, start, end, True, work))
        last_lines[start:end] = [line] * (end - start)
        start, end = some_range()
        assert pieces.newest_within(start, end).line == max(last_lines[start:end])
