from app.kube.lines import Pace


def pauses(pace, per_second, start, seconds):
    return [pace.pause_after(1, start + step / per_second) for step in range(int(seconds * per_second))]


def test_a_quiet_stream_is_never_delayed():
    assert set(pauses(Pace(), 50, start=100, seconds=10)) == {0}


def test_a_burst_as_long_as_a_drain_is_hardly_delayed():
    assert max(pauses(Pace(), 1000, start=100, seconds=1.5)) <= 0.025


def test_a_busy_stream_gathers_longer_up_to_a_bound_and_stops_when_it_calms():
    pace = Pace()
    busy = pauses(pace, 500, start=100, seconds=7)

    assert busy == sorted(busy) and (busy[0], busy[-1]) == (0, 0.1)
    assert pace.pause_after(1, 108) == 0
