import random
from datetime import UTC, datetime, timedelta

import pytest

from jobs.rollouts.pools import policy
from jobs.rollouts.pools.policy import Bounds, Member


@pytest.mark.parametrize(("open_rollouts", "wanted"), [(0, 1), (10, 1), (11, 2), (30, 3), (10_000, 3)])
def test_it_wants_a_runner_for_each_share_within_its_bounds(open_rollouts, wanted):
    assert Bounds(minimum=1, maximum=3, rollouts_per_runner=10).wanted(open_rollouts) == wanted


def test_the_pending_go_at_once_and_the_idle_later():
    members = [Member(1), Member(2, rollouts=1), Member(3), Member(4, pending=True)]
    assert policy.plan(Bounds(0, 9, 1), 0, members, surplus_is_old=False).retire == [4]
    assert policy.plan(Bounds(0, 9, 1), 0, members, surplus_is_old=True).retire == [4, 3, 1]


def test_no_plan_breaks_a_bound_or_retires_a_busy_runner():
    dice = random.Random(9)
    for _ in range(3000):
        maximum, queued = dice.randint(0, 12), dice.choice([0, 1, 5, 100])
        bounds = Bounds(dice.randint(0, maximum), maximum, dice.randint(1, 4))
        kinds = [{"pending": True}, {}, {}, {"rollouts": 1}, {"rollouts": 3}, {"rollouts": 1, "retiring": True}]
        members = [Member(pk, **dice.choice(kinds)) for pk in range(dice.randint(0, 12))]
        plan = policy.plan(bounds, queued, members, surplus_is_old=dice.random() < 0.5)

        serving = [each for each in members if not each.retiring]
        kept = [each for each in serving if each.job_id not in plan.retire + plan.wind_down]
        assert not any(members[pk].rollouts for pk in plan.retire)
        assert len(plan.wind_down) == max(0, len(serving) - maximum)
        assert len(kept) >= min(len(serving), bounds.wanted(queued))
        if plan.start:
            assert kept == serving
            assert len(members) + plan.start <= maximum
            assert sum(each.pending for each in kept) + plan.start <= policy.MAX_PENDING


def test_the_pause_doubles_up_to_five_minutes():
    now = datetime(2030, 1, 1, tzinfo=UTC)
    pauses = [(policy.paused_until(failures, now) - now).total_seconds() for failures in (1, 2, 8, 9, 10**6)]
    assert pauses == [2, 4, 256, 300, 300]


@pytest.mark.parametrize(
    ("seconds", "succeeded", "worked", "is_crash"),
    [(1, False, True, True), (1, True, False, True), (1, True, True, False), (60, False, False, False)],
)
def test_an_early_end_is_a_crash_unless_it_follows_work(seconds, succeeded, worked, is_crash):
    assert policy.is_crash(timedelta(seconds=seconds), succeeded=succeeded, worked=worked) == is_crash
