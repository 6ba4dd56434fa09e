"""Build traces for scenarios, and judge them by brute force."""

import itertools
import json

from pydantic import TypeAdapter

from bench_lib.ordering.hazards import audit
from bench_lib.ordering.operations import Operation

DOUBLING_MODEL = '<ir_version:9, opset_import: ["": 18]> g (float[1,64] x) => (float[1,64] y) {y = Add(x, x)}'
OPERATIONS = TypeAdapter(list[Operation])


class Trace(list):
    def add(self, op, **keys):
        """Returns the new line's number."""
        self.append({"op": op, **keys})
        return len(self)

    def stream(self, *, blocking):
        name = f"s{len(self)}"
        self.add("stream", id=name, blocking=blocking)
        return name

    def work(self, stream, **keys):
        return self.add("work", stream=stream, **keys)

    def link(self, producer, consumer, event="link"):
        self.add("record", stream=producer, event=event)
        self.add("wait", stream=consumer, event=event)

    def hazards(self):
        return audit(enumerate(OPERATIONS.validate_python(self), start=1)).hazards

    def pairs(self):
        return [(hazard.first.line, hazard.second.line) for hazard in self.hazards()]

    def text(self):
        return "".join(f"{json.dumps(line, ensure_ascii=False)}\n" for line in self)


def every_hazard(trace):
    """Each (first, second, buffer, kind), from whole sets of predecessors and of bytes. It has no clocks."""
    before = predecessors(trace)
    kinds = {
        ("writes", "reads"): "read-after-write",
        ("reads", "writes"): "write-after-read",
        ("writes", "writes"): "write-after-write",
    }
    return {
        (first, second, buffer, kind)
        for (first, earlier), (second, later) in itertools.combinations(enumerate(trace, start=1), 2)
        if first not in before[second]
        for (one, other), kind in kinds.items()
        for buffer, _ in touched(earlier, one) & touched(later, other)
    }


def touched(line, key):
    return {(name, byte) for name, offset, size in line.get(key, ()) for byte in range(offset, offset + size)}


def predecessors(trace):
    blocking = {"legacy"} | {line["id"] for line in trace if line.get("blocking")}
    before, actions, records, host = {}, {}, {}, set()

    def closure(lines):
        return set(lines).union(*(before[line] for line in lines))

    def actions_on(streams):
        return [line for line, stream in actions.items() if stream in streams]

    for number, line in enumerate(trace, start=1):
        op, stream, record = line["op"], line.get("stream"), records.get(line.get("event"))
        before[number] = set(host)
        if op in ("work", "record") or (op == "wait" and record):
            peers = blocking if stream == "legacy" else {stream, "legacy"} if stream in blocking else {stream}
            before[number] |= closure(actions_on(peers) + ([record] if op == "wait" else []))
            actions[number] = stream
        if op == "record":
            records[line["event"]] = number
        elif op == "host":
            host.add(number)
        elif op == "sync_event" and record:
            host |= closure([record])
        elif op == "sync_stream":
            host |= closure(actions_on(blocking if stream == "legacy" else {stream}))
        elif op == "sync_device":
            host |= set(actions)
    return before
