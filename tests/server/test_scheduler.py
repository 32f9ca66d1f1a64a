from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from gazecast_server.streams.scheduler import Batch, Decode, Scheduler, Spare


def scheduler_of(streams, live=()):
    scheduler = Scheduler()
    for stream in streams:
        scheduler.add(stream, live=stream in live)
    return scheduler


def anything(_):
    return True


def test_a_batch_is_whatever_is_ready_and_alike():
    scheduler = scheduler_of("abcd")
    for stream, shape in zip("abcd", ["wide", "tall", "wide", "wide"], strict=True):
        scheduler.offer(stream, step=shape)
    batches = [scheduler.next(lambda _: 2, anything) for _ in range(4)]
    assert batches == [Batch("wide", ["a", "c"]), Batch("tall", ["b"]), Batch("wide", ["d"]), None]


def test_a_busy_model_or_decoder_does_not_hold_up_another():
    scheduler = scheduler_of("ab")
    scheduler.offer("a", decode=True, step="busy")
    scheduler.offer("b", decode=True, step="idle")
    jobs = [scheduler.next(lambda queue: queue == "idle", "b".__eq__) for _ in range(3)]
    assert jobs == [Decode("b"), Batch("idle", ["b"]), None]


def test_repeated_maps_come_first_then_live_streams_and_spare_work_last():
    scheduler = scheduler_of("abcd", live="c")
    scheduler.offer("a", spare=True)
    scheduler.offer("d", plain=True)
    assert scheduler.next(anything, anything, on_device=True) is None
    scheduler.offer("b", decode=True)
    scheduler.offer("c", decode=True, step="wide")
    jobs = [scheduler.next(anything, anything) for _ in range(6)]
    assert jobs == [
        Batch(None, ["d"]),
        Decode("c"),
        Batch("wide", ["c"]),
        Decode("b"),
        Spare("a"),
        None,
    ]


@given(st.lists(st.floats(0.001, 0.05), min_size=2, max_size=6))
def test_decoding_time_is_shared_evenly_and_neither_the_model_nor_a_file_is_starved(costs):
    live = range(len(costs))
    scheduler, spent = scheduler_of([*live, "file"], live), Counter()
    for _ in range(900):
        scheduler.offer("file", decode=True)
        for stream in live:
            scheduler.offer(stream, decode=True, step="shape")
        if isinstance(job := scheduler.next(anything, anything), Batch):
            scheduler.spent(job.streams[0], 0.002, decoding=False)
            spent["model"] += 0.002
        else:
            cost = 0.008 if job.stream == "file" else costs[job.stream]
            scheduler.spent(job.stream, cost, decoding=True)
            spent[job.stream] += cost
    model, file = spent.pop("model"), spent.pop("file")
    assert max(spent.values()) - min(spent.values()) <= max(costs) + 1e-9
    assert file >= 0.09 * spent.total()
    assert 0.35 * spent.total() <= model <= spent.total() + 0.02


def test_a_step_goes_before_the_decoding_of_further_frames():
    scheduler = scheduler_of("ab", live="ab")
    scheduler.spent("a", 0.002, decoding=True)
    scheduler.offer("a", step="wide")
    scheduler.offer("b", decode=True)
    jobs = [scheduler.next(anything, anything) for _ in range(2)]
    assert jobs == [Batch("wide", ["a"]), Decode("b")]
