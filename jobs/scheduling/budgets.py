"""What is left of each budget: what is not spent, and not promised to live jobs and reservations."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from jobs.scheduling.values import Candidate, Commitment, Hours, Snapshot

# So much of a grace period is charged only if it is used. Then one hour of budget admits a timeout of one hour.
UNCOUNTED_GRACE_SECONDS = 10
HOUR = 3600
LONGEST_MONTH_SECONDS = 31 * 24 * HOUR
ROUNDING = 1e-12  # of a budget


@dataclass(slots=True)
class Account:
    """One resource in one budget, in hours."""

    budget: float
    unit: str
    queue: str
    is_owners: bool
    spent: float = 0
    promised: float = 0
    promised_next_month: float = 0  # no later month can have more

    @property
    def left(self) -> float:
        return self.budget - self.spent - self.promised

    def lacks(self, hours: float, left: float) -> bool:
        return hours > left + self.budget * ROUNDING

    def is_used_up(self, beside: float = 0) -> bool:
        return self.left - beside <= self.budget * ROUNDING

    @property
    def standing(self) -> str:
        words = self.say(f"used {self.spent:.6g} of", "this month")
        if self.promised and self.spent < self.budget:
            words += f", and {self.promised:.6g} more are promised to live jobs and reservations"
        return words

    def say(self, what: str, when: str) -> str:
        who, where = ("its owner", f" in queue {self.queue}") if self.is_owners else (f"queue {self.queue}", "")
        return f"{who} has {what} its budget of {self.budget:g} {self.unit}{where} {when}"


class Budgets:
    """Hours that fall after the end of this month are counted against the next month's budget."""

    def __init__(self, snapshot: Snapshot) -> None:
        self.commitments: list[Commitment] = []
        self._month_left = snapshot.month_left
        self._queues = {pk: queue for pk, queue in snapshot.queues.items() if queue.has_budget}
        self._accounts: defaultdict[tuple[int, int | None], dict[str, Account]] = defaultdict(dict)
        for (queue_id, owner_id), history in snapshot.history.items() if self._queues else ():
            for account, hours in self._drawn_on(queue_id, owner_id, history.spent):
                account.spent += hours
        for commitment in snapshot.commitments:
            self._promise(commitment)

    def refusal(self, job: Candidate) -> str:
        """Why a budget keeps the job out, or nothing."""
        if not self._binds(job):
            return ""
        accounts = list(self._drawn_on(job.queue_id, job.owner_id, Hours.of(job.need, HOUR)))
        seconds = 0 if job.budget_exempt else _counted_seconds(job)
        is_timed = job.duration < math.inf and not job.budget_exempt
        with_grace = "its timeout, with its grace period," if counted_grace(job.grace) else "its timeout"
        what = with_grace if is_timed else "its grace period"
        now, later = self._by_month(seconds)
        for account, rate in accounts:
            if account.lacks(hours := rate * min(seconds, LONGEST_MONTH_SECONDS) / HOUR, account.budget):
                whole = account.say("only", "for a whole month")
                return f"{what} needs {hours:.6g} {account.unit}, and {whole}; shorten it, or have the budget raised"
        for account, rate in accounts:
            if account.is_used_up():
                return account.standing
            if account.lacks(rate * now, account.left) if is_timed else account.is_used_up(rate * now):
                return f"{what} needs {rate * now:.6g} {account.unit}; {account.standing}"
            if later and account.lacks(rate * later, account.budget - account.promised_next_month):
                taken = account.say(f"promised {account.promised_next_month:.6g} of", "for next month")
                return f"{what} needs {rate * later:.6g} {account.unit} next month; {taken}"
        return ""

    def shortfall(self, job: Candidate) -> str:
        """How a budget stands that the admitted job draws on, if more of it is promised than is left. Or nothing."""
        for account, _ in self._drawn_on(job.queue_id, job.owner_id, Hours.of(job.each, HOUR)):
            if account.lacks(0, account.left):
                return account.say(
                    f"used {account.spent:.6g} of", f"this month, and {account.promised:.6g} more would be promised"
                )
            if account.lacks(account.promised_next_month, account.budget):
                return account.say("only", f"for next month, and {account.promised_next_month:.6g} would be promised")
        return ""

    def take(self, job: Candidate) -> None:
        if self._binds(job):
            self._promise(Commitment(job.queue_id, job.owner_id, job.need, _counted_seconds(job)))

    def overdrafts(self) -> dict[int, str]:
        """By id, the jobs without a promised end that draw on a budget of which nothing is left, and how it stands."""
        return {
            each.stoppable_job_id: account.standing
            for each in self.commitments
            if each.stoppable_job_id
            for account, _ in self._drawn_on(each.queue_id, each.owner_id, Hours.of(each.load, HOUR))
            if account.is_used_up()
        }

    def _binds(self, job: Candidate) -> bool:
        """A reservation's hosts are paid for, whether or not its jobs run."""
        return job.queue_id in self._queues and not job.reservation_id

    def _promise(self, commitment: Commitment) -> None:
        self.commitments.append(commitment)
        now, later = self._by_month(commitment.seconds)
        for account, rate in self._drawn_on(commitment.queue_id, commitment.owner_id, Hours.of(commitment.load, HOUR)):
            account.promised += rate * now
            account.promised_next_month += rate * later

    def _by_month(self, seconds: float) -> tuple[float, float]:
        """The hours that fall in this month, and the most that fall in any later one."""
        now = min(seconds, self._month_left)
        return now / HOUR, min(seconds - now, LONGEST_MONTH_SECONDS) / HOUR

    def _drawn_on(self, queue_id: int, owner_id: int, amounts: Hours) -> Iterator[tuple[Account, float]]:
        """Each account that limits one of the amounts, with that amount."""
        if not (queue := self._queues.get(queue_id)):
            return
        for whose, budget in ((None, queue.budget), (owner_id, queue.budget_of(owner_id))):
            accounts = self._accounts[queue_id, whose]
            for kind in ("gpu", "cpu"):
                if (amount := getattr(amounts, kind)) and (most := getattr(budget, kind)) < math.inf:
                    if kind not in accounts:
                        accounts[kind] = Account(most, f"{kind.upper()}-hours", queue.name, whose is not None)
                    yield accounts[kind], amount


def counted_grace(seconds: float) -> float:
    return max(0, seconds - UNCOUNTED_GRACE_SECONDS)


def _counted_seconds(job: Candidate) -> float:
    return (job.duration - job.grace if job.duration < math.inf else 0) + counted_grace(job.grace)
