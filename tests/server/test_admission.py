import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gazecast_server.errors import CallError
from gazecast_server.operations.board import Others
from gazecast_server.settings import Settings, cores
from gazecast_server.streams.admission import Admission

SMALL, HD, UHD = 640 * 360, 1280 * 720, 3840 * 2160


def admission(**limits):
    return Admission(Settings(threads=2, **limits), {"m": 1e-3}, Others())


def live(room, pixels=HD):
    return room.admit("m", live=True, pixels=pixels, frame_rate=30)


def play(tickets, slowness, skipped=0):
    """Half a second of each stream. Returns the share of two threads that they truly take."""
    total_s = 0
    for ticket in tickets:
        decode_s, model_s = slowness * (2e-4 + 1.3e-9 * ticket.pixels), slowness * 1e-3
        for _ in range(3):
            ticket.spend(decode_s=5 * decode_s, model_s=5 * model_s)
            ticket.advance(5, skipped, 1 / 30)
        total_s += 15 * (decode_s + model_s)
    return total_s


@given(st.lists(st.integers(-1, 3)))
def test_no_slot_is_ever_given_twice(moves):
    room, held = admission(max_streams=3), []
    for move in moves:
        if 0 <= move < len(held):
            room.release(held.pop(move))
        elif len(held) == 3:
            with pytest.raises(CallError, match="All 3 stream slots"):
                room.admit("m", live=False)
        else:
            held.append(room.admit("m", live=False))
        assert room.streams == len(held) == len({each.slot for each in held} & {0, 1, 2})
        assert (room.has_room, room.fullness) == (len(held) < 3, len(held) / 3)


@settings(max_examples=20)
@given(st.floats(0.5, 1.5), st.lists(st.sampled_from([SMALL, HD, UHD]), min_size=1, max_size=3))
def test_live_streams_fill_the_allowed_share_of_a_machine_of_any_speed(slowness, sizes):
    room, tickets = admission(max_streams=200, max_load=0.7), []
    for turn in range(80):
        try:
            tickets.append(live(room, sizes[turn % len(sizes)]))
        except CallError as error:
            assert (error.reason, "--max-load" in str(error)) == ("full", True)
        share = play(tickets, slowness)
    least = min(play([ticket], slowness) for ticket in tickets)
    assert 0.69 - least <= share <= 0.75
    assert room.fullness == pytest.approx(share / 0.7, abs=0.01)
    assert room.admit("m", live=False)


def test_skipping_makes_a_server_full_and_a_stream_that_ends_makes_room():
    room = admission()
    tickets = [live(room) for _ in range(8)]
    assert room.has_room
    for _ in range(10):
        play(tickets, 1, skipped=4)
    assert (room.has_room, room.fullness > 1) == (False, True)
    for ticket in tickets[1:]:
        room.release(ticket)
    assert room.has_room


def test_a_stream_alone_is_let_in_and_one_that_hid_its_size_is_judged_again():
    room = admission()
    huge = live(room, 8192 * 8192)
    with pytest.raises(CallError, match="--max-load"):
        live(room, SMALL)
    room.release(huge)
    live(room)
    with pytest.raises(CallError, match="--max-load"):
        room.resize(live(room, SMALL), 8192 * 8192)


def test_the_limit_on_cost_can_be_turned_off_and_one_on_pixels_on():
    room = admission(max_load=0, max_live_megapixels=2000)
    assert len([live(room, UHD) for _ in range(8)]) == room.streams
    with pytest.raises(CallError, match="megapixels"):
        live(room, UHD)


def test_a_slow_event_loop_or_device_fills_a_server_too():
    for note, seconds in ((Admission.note_loop, 0.01), (Admission.note_device_batch, 0.03)):
        room = admission()
        live(room)
        for _ in range(200):
            note(room, seconds)
        assert not room.has_room


def test_a_containers_cpu_limit_counts_under_both_kinds_of_cgroup(tmp_path):
    unlimited = cores(tmp_path)
    (tmp_path / "cpu").mkdir()
    (tmp_path / "cpu/cpu.cfs_period_us").write_text("100000\n")
    for name, text, expected in (
        ("cpu/cpu.cfs_quota_us", "-1\n", unlimited),
        ("cpu.max", "max 100000\n", unlimited),
        ("cpu.max", "50000 100000\n", 1),
    ):
        (tmp_path / name).write_text(text)
        assert cores(tmp_path) == expected
    (tmp_path / "cpu.max").unlink()
    (tmp_path / "cpu/cpu.cfs_quota_us").write_text("50000\n")
    assert cores(tmp_path) == 1
