"""Send requests through an engine, as a lane does."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

from bench_lib.runtimes.lane import open_rig


def answers(device, workload, pool, *, lanes=1, captured=False):
    """For each lane, on a thread of its own, its answers to the whole pool."""

    def serve(lane, slot, landing):
        device.attach_thread()

        def ask(staged, launch):
            slot.upload(lane.stream, staged)
            launch(lane.stream)
            slot.download(lane.stream, landing)
            lane.stream.synchronize()
            return rig.read(landing, slot.context.output_shapes())

        if not captured:
            return [ask(staged, slot.context.enqueue) for staged in rig.staged]
        ask(rig.staged[-1], slot.context.enqueue)
        with closing(lane.stream.capture(lambda: slot.context.enqueue(lane.stream))) as graph:
            return [ask(staged, graph.launch) for staged in rig.staged]

    with open_rig(device, workload, pool) as rig, rig.open_lanes(lanes) as opened:
        ready = [(lane, lane.add_slot(), lane.add_landing()) for lane in opened]
        with ThreadPoolExecutor(lanes) as threads:
            return list(threads.map(serve, *zip(*ready, strict=True)))


def answer(device, workload, request, **options):
    return answers(device, workload, [request], **options)[0][0]
