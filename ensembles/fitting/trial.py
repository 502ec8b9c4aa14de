"""Trying voters on labelled rows, a slice at a time, and dropping those that are plainly not worth finishing."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from statistics import fmean
from typing import Any

from ensembles.backends import prices, retries
from ensembles.backends.calls import Completion, Steps, together
from ensembles.deciding import answers
from ensembles.deciding.panel import Panel
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import KINDS, Voter, proposals_of, replies_of
from ensembles.fitting.journal import Journal
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress
from ensembles.scoring.scorers import Scorer

SLICE = 24  # rows, few enough that their prompts are still cached when the answers are scored
PATIENCE = 40  # seconds; a voter that can finish in less is not dropped for being slow
WORTH_WAITING = 0.07  # the lead that a voter must be able to reach, if it takes over twice the time
PRICE = 0.025  # of each doubling of a question's time, as a share of answers
LEAST_SECONDS = 0.005  # no voter counts as free, so that of two equal choices the smaller wins


class Trial:
    """`polls` has one for each of `rows`. `exemplars` are the kinds that voters may be shown."""

    def __init__(
        self, panel: Panel, scorer: Scorer, journal: Journal, rows: list[Row], polls: list[Poll], exemplars: list[str]
    ) -> None:
        self.panel, self.scorer, self.rows, self.polls, self.exemplars = panel, scorer, rows, polls, exemplars
        self.voters: list[Voter] = []
        self.dropped: dict[Voter, str] = {}
        self.rounds = 0
        self.is_over = False
        self.is_cascade = False
        """Whether every model must keep a voter, since it is their disagreement that sends a question on."""
        self._journal = journal
        self._scores: dict[tuple[int | str, str], float] = {}
        self._own_scores: dict[tuple[Voter, int], list[float]] = {}
        self._seconds: dict[str, float] = defaultdict(float)
        self._bills: dict[str, list[prices.ModelCall]] = defaultdict(list)
        self._billed_rows: Counter[str] = Counter()
        self._heard: Counter[Voter] = Counter()

    def try_all(self, progress: Progress) -> None:
        total = len(self.rows)
        progress("Trying voters", 0, total)
        self._admit(phase=0)
        for done in (*range(SLICE, total, SLICE), total):
            self._hear_up_to(done)
            self.rounds, self.is_over = self.rounds + 1, done == total
            self._check_models(done)
            self._admit(phase=0)
            self._hear_up_to(done)
            self._drop(total - done)
            self._admit(phase=1)
            self._hear_up_to(done)
            progress("Trying voters", done, total)

    def try_again(self, voters: Sequence[Voter], seconds: Mapping[str, float], progress: Progress) -> None:
        """Only these voters, whose `seconds` for a row are known, and those that need no model."""
        self.voters, total = list(voters), len(self.rows)
        self.voters += [voter for voter in self._entrants(phase=0) if not voter.models]
        for done in (*range(SLICE, total, SLICE), total):
            self._hear_up_to(done)
            progress("Trying voters", done, total)
        self._seconds.update({key: each * (total - 1) for key, each in seconds.items()})

    def run(self, steps: Steps[Any]) -> Any:
        return retries.run(steps, self._journal.ask, self.panel.options.max_attempts)

    def hear(self, polls: Sequence[Poll], voter: Voter, among: Sequence[Voter]) -> None:
        """An outage ends the fit, to be resumed: scoring around it would misstate the voter."""
        earlier = [other for other in among if other.phase < voter.phase]
        self._billed_rows[voter.key] += sum(voter.key not in poll.votes for poll in polls)
        steps = together([voter.ask(poll, proposals_of(poll, earlier)) for poll in polls])
        self.run(prices.metered(steps, self.panel.options.prices or {}, self._bills[voter.key]))
        for vote in filter(None, (poll.votes.get(voter.key) for poll in polls)):
            for error in vote.errors:
                if not voter.tolerates(error):
                    raise error

    def score(self, row: Row, answer: Completion | None) -> float:
        if answer is None or row.answer == "":  # where the passages hold no answer, every answer is wrong
            return 0.0
        key = row.answer if isinstance(row.answer, str) else id(row), answers.spell(answer)
        if key not in self._scores:
            self._scores[key] = self.scorer.score(answers.output(answer), row.answer)
        return self._scores[key]

    def scores(self, voter: Voter) -> list[float]:
        """Of its own answer to each row that it has been asked about."""
        polls = self.polls[: self._heard[voter]]
        if (voter, len(polls)) not in self._own_scores:
            own = map(voter.fitted(polls).answer, polls)
            self._own_scores[voter, len(polls)] = list(map(self.score, self.rows, own))
        return self._own_scores[voter, len(polls)]

    def seconds(self, voters: Iterable[Voter]) -> float:
        """For a row, in batches."""
        return sum(max(self._seconds[voter.key] / max(1, self._heard[voter] - 1), LEAST_SECONDS) for voter in voters)

    def cost(self, voters: Iterable[Voter]) -> float | None:
        """Dollars for a row, where they are known."""
        paid = [
            (prices.total(self._bills[voter.key]), self._billed_rows[voter.key]) for voter in voters if voter.models
        ]
        costs = [dollars / rows for dollars, rows in paid if dollars is not None and rows]
        return sum(costs) if paid and len(costs) == len(paid) else None

    def price(self, voters: Iterable[Voter]) -> float:
        """What their time is worth, as a share of answers."""
        baseline = self.baseline
        return PRICE * math.log2(1 + self.seconds(voters) / self.seconds([baseline])) if baseline else 0.0

    def best(self, voters: Iterable[Voter]) -> Voter:
        return max(voters, key=lambda voter: round(fmean(self.scores(voter)), 9))

    def best_for_its_time(self, voters: Iterable[Voter]) -> Voter:
        return max(voters, key=lambda voter: fmean(self.scores(voter)) - 2 * self.price([voter]))

    @property
    def baseline(self) -> Voter | None:
        """The best that a user would get without an ensemble. None if there is no model."""
        plain = [voter for voter in self.voters if voter.is_baseline]
        return self.best(plain) if plain else None

    @property
    def witnesses(self) -> list[Voter]:
        """The best voter of each model. A weak model may still tell when a strong one is wrong."""
        alone = [voter for voter in self.voters if len(voter.models) == 1 and voter.can_answer(self.panel)]
        return list(dict.fromkeys(self.best(v for v in alone if v.models == own.models) for own in alone))

    def _entrants(self, phase: int) -> list[Voter]:
        known = {voter.key for voter in (*self.voters, *self.dropped)}
        offered = [voter for kind in KINDS.values() if kind.phase == phase for voter in kind.entrants(self)]
        return [voter for voter in offered if voter.key not in known]

    def _admit(self, phase: int) -> None:
        self.voters += self._entrants(phase)

    def _hear_up_to(self, count: int) -> None:
        for voter in sorted(self.voters, key=lambda voter: voter.phase):
            if not self._heard[voter]:  # the first row pays for loading and for reading the exemplars, so is not timed
                self.hear(self.polls[:1], voter, self.voters)
            start = self._journal.seconds
            self.hear(self.polls[self._heard[voter] : count], voter, self.voters)
            self._seconds[voter.key] += self._journal.seconds - start
            self._heard[voter] = count

    def _check_models(self, done: int) -> None:
        """If no model gives one usable reply, the user should hear why."""
        polls = self.polls[:done]
        if polls[0].errors and not any(replies_of(poll, self.voters) for poll in polls):
            raise polls[0].errors[0]

    def _drop(self, remaining: int) -> None:
        running = [voter for voter in self.voters if voter.models and voter.can_answer(self.panel)]
        witnesses = self.witnesses
        for voter in reversed(running) if remaining else ():
            others = [other for other in running if other != voter and other not in self.dropped]
            if any(voter in other.needs for other in others) or (self.is_cascade and voter in witnesses):
                continue
            is_slow = self.seconds([voter]) * remaining > PATIENCE
            for rival in (other for other in others if other.is_baseline or not voter.is_baseline):
                lead, error = paired(self.scores(voter), self.scores(rival))
                is_dearer = self.seconds(voter.needs) > 2 * self.seconds(rival.needs)
                if lead + 2 * error < 0 and voter not in witnesses:
                    self.dropped[voter] = f"clearly behind {rival.name(self.panel)}"
                elif is_slow and is_dearer and lead + error < WORTH_WAITING:
                    self.dropped[voter] = f"over twice as slow as {rival.name(self.panel)}, and not clearly better"
        self.voters = [voter for voter in self.voters if not voter.needs & self.dropped.keys()]


def paired(scores: Sequence[float], others: Sequence[float]) -> tuple[float, float]:
    """The mean lead and its standard error, with one row of disagreement added so that it is never 0."""
    gains = [score - other for score, other in zip(scores, others, strict=True)]
    lead = fmean(gains)
    return lead, math.sqrt(sum((gain - lead) ** 2 for gain in gains) + 1) / len(gains)
