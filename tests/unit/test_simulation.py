from collections import Counter

from support.simulation import simulate


def test_a_few_schedules_reach_every_way_to_end_and_break_no_promise():
    endings = sum(map(simulate, range(300)), Counter())
    ways = {"finished", "cancelled", "time_limit", "drained", "owner_busy", "taken_away", "provider_stopping"}
    assert endings.keys() >= ways | {"gpu_failed"}
