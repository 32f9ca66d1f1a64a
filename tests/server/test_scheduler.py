from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gazecast_server.errors import CallError
from gazecast_server.scheduler import Batch, Scheduler, Spare
from gazecast_server.slots import Slots


def test_a_batch_is_whatever_is_ready_and_alike():
    scheduler = Scheduler()
    for stream, shape in zip("abcd", ["wide", "tall", "wide", "wide"], strict=True):
        scheduler.offer(stream, False, shape)
    batches = [scheduler.next(lambda _: 2) for _ in range(4)]
    assert batches == [Batch("wide", ["a", "c"]), Batch("tall", ["b"]), Batch("wide", ["d"]), None]


def test_a_busy_model_does_not_hold_up_another():
    scheduler = Scheduler()
    scheduler.offer("a", False, "busy")
    scheduler.offer("b", False, "idle")
    assert scheduler.next(lambda queue: 4 * (queue == "idle")) == Batch("idle", ["b"])


def test_spare_work_comes_last_and_never_to_a_devices_thread():
    scheduler = Scheduler()
    scheduler.offer_spare("a", True)
    assert scheduler.next(lambda _: 1, decodes=False) is None
    scheduler.offer("b", True, "wide")
    jobs = [scheduler.next(lambda _: 1) for _ in range(4)]
    assert jobs == ["b", Batch("wide", ["b"]), Spare("a"), None]


@given(st.lists(st.floats(0.001, 0.05), min_size=2, max_size=6))
def test_decoding_time_is_shared_evenly_and_the_model_is_never_starved(costs):
    scheduler, spent = Scheduler(), Counter()
    for _ in range(600):
        for stream in range(len(costs)):
            scheduler.offer(stream, True, "shape")
        if isinstance(job := scheduler.next(lambda _: 1), Batch):
            scheduler.stepped(0.002)
            spent["model"] += 0.002
        else:
            scheduler.decoded(job, costs[job])
            spent[job] += costs[job]
    model = spent.pop("model")
    assert max(spent.values()) - min(spent.values()) <= max(costs) + 1e-9
    assert model >= 0.09 * spent.total()


@given(st.lists(st.integers(-1, 3)))
def test_no_slot_is_ever_given_twice(moves):
    slots, held = Slots(3, 1), []
    for move in moves:
        if 0 <= move < len(held):
            slots.release(held.pop(move))
        elif len(held) == 3:
            with pytest.raises(CallError, match="All 3 stream slots"):
                slots.reserve()
        else:
            held.append(slots.reserve())
        assert slots.used == len(held) == len(set(held) & {0, 1, 2})


def test_live_pixels_count_as_well_as_slots():
    slots = Slots(9, 100e6)
    alone = slots.reserve(300e6)
    with pytest.raises(CallError, match="megapixels"):
        slots.reserve(1e6)
    slots.reserve(0)
    slots.release(alone)
    slots.reserve(60e6)
    assert slots.used == 2
