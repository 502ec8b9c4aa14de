"""Trying voters on labelled rows, a slice at a time, and dropping those that are plainly not worth finishing."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.pedal import answers
from ensembles.pedal.backends import Function, Local
from ensembles.pedal.calls import Completion, Steps, is_lasting, together
from ensembles.pedal.fitting import features
from ensembles.pedal.fitting.journal import Journal
from ensembles.pedal.fitting.voters import NEIGHBOURS, Case, Exemplars, Panel, Voter
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress
from ensembles.scoring.scorers import Scorer

SLICE = 24  # rows, few enough that their prompts are still cached when the answers are scored
PATIENCE = 40  # seconds; a voter that can finish in less is not dropped for being slow
WORTH_WAITING = 0.07  # the lead that a voter must be able to reach, if it takes over twice the time
PRICE = 0.025  # of each doubling of a question's time, as a share of answers


class Tryout:
    def __init__(
        self, panel: Panel, scorer: Scorer, journal: Journal, run: Callable[[Steps[Any]], Any], progress: Progress
    ) -> None:
        self.panel, self.scorer = panel, scorer
        self._journal, self._run, self._progress = journal, run, progress
        self.rows: list[Row] = []
        self.cases: list[Case] = []
        self.voters: list[Voter] = []
        self.dropped: dict[Voter, str] = {}
        self._scores: dict[tuple[int, str], float] = {}
        self._seconds: dict[Voter, float] = defaultdict(float)
        self._heard: Counter[Voter] = Counter()

    def run(self, rows: list[Row], cases: list[Case], *, nearest: bool) -> None:
        self.rows, self.cases, self.voters = rows, cases, self._first_voters(nearest)
        self._progress("Trying voters", 0, len(rows))
        for done in (*range(SLICE, len(rows), SLICE), len(rows)):
            self._hear_up_to(done)
            if done <= SLICE:
                self._check_models()
                self.voters += self._further_voters()
                self._hear_up_to(done)
            self._drop(len(rows) - done)
            self._add_likelihoods(final=done == len(rows))
            self._hear_up_to(done)
            self._progress("Trying voters", done, len(rows))

    def hear(self, cases: Sequence[Case], voter: Voter, others: Sequence[Voter]) -> None:
        """An outage ends the fit, to be resumed: scoring around it would misstate the voter."""
        before = [len(case.errors) for case in cases]
        self._run(together([self.panel.consult(case, voter, others) for case in cases]))
        for error in (error for case, count in zip(cases, before, strict=True) for error in case.errors[count:]):
            if not (is_lasting(error) or (voter.kind == "samples" and isinstance(error, InvalidInputError))):
                raise error

    def score(self, row: Row, answer: Completion | None) -> float:
        if answer is None:
            return 0.0
        if (key := (id(row), answers.spell(answer))) not in self._scores:
            self._scores[key] = self.scorer.score(answers.output(answer), row.answer)
        return self._scores[key]

    def scores(self, voter: Voter) -> list[float]:
        """Of its own answer to each row that it has been asked about."""
        cases, centres = self.cases[: self._heard[voter]], self.centres([voter])
        return [
            self.score(row, self._own_answer(case, voter, centres)) for row, case in zip(self.rows, cases, strict=False)
        ]

    def centres(self, voters: Iterable[Voter]) -> dict[str, list[float]]:
        def centre(voter: Voter) -> list[float]:
            odds = [features.label_odds(self.panel, case, voter) for case in self.cases[: self._heard[voter]]]
            return [statistics.fmean(column) for column in zip(*odds, strict=True)]

        return {str(voter): centre(voter) for voter in voters if voter.kind == "labels"}

    def seconds(self, voters: Iterable[Voter]) -> float:
        """For a row, in batches. No voter counts as free, so that of two equal choices the smaller wins."""
        return sum(max(self._seconds[voter] / max(1, self._heard[voter] - 1), 0.005) for voter in voters)

    def price(self, voters: Iterable[Voter], against: Voter) -> float:
        return PRICE * math.log2(1 + self.seconds(voters) / self.seconds([against]))

    def best(self, voters: Iterable[Voter]) -> Voter:
        return max(voters, key=lambda voter: round(statistics.fmean(self.scores(voter)), 9))

    @property
    def baseline(self) -> Voter:
        return self.best(filter(_is_plain, self.voters))

    def _first_voters(self, nearest: bool) -> list[Voter]:
        labelled, voters = self.panel.labelled, []
        sets: list[Exemplars] = ["no", "fixed", "nearest"] if nearest and labelled.embedder else ["no", "fixed"]
        for exemplars in sets:
            for index, model in enumerate(self.panel.models):
                scores = bool(labelled.labels) and model.can_score
                voters += [Voter("greedy", (index,), exemplars)] * (exemplars != "nearest" or not scores)
                voters += [Voter("labels", (index,), exemplars)] * scores
        return voters + [NEIGHBOURS] * bool(labelled.embedder)

    def _further_voters(self) -> list[Voter]:
        """The PToco and the samples are tried only under the exemplars that look best."""
        if self.panel.labelled.labels:
            return []
        models, baseline = self.panel.models, self.baseline
        writers = [voter for voter in self.voters if voter.writes]
        leader = max(writers, key=lambda v: statistics.fmean(self.scores(v)) - 2 * self.price([v], baseline))
        alone = tuple(
            i for i, model in enumerate(models) if isinstance(model, Local) and len(model.ensemble.members) == 1
        )
        further = [Voter("greedy", alone, leader.exemplars)] * (len(alone) > 1)
        free_text = not any(map(answers.is_structured, self.cases[0].candidates(writers)))
        if free_text and not isinstance(models[leader.models[0]], Function):
            further.append(Voter("samples", leader.models, leader.exemplars))
        return further

    def _add_likelihoods(self, *, final: bool) -> None:
        """Each model scores the answers under its best exemplars, which may turn out to be others than at first."""
        for index, model in enumerate(self.panel.models):
            own = [voter for voter in self.voters if voter.models == (index,)]
            writers = [voter for voter in own if voter.kind == "greedy"]
            has_one = any(voter.kind == "likelihood" for voter in own)
            if model.can_score and writers and not self.panel.labelled.labels and (final or not has_one):
                voter = Voter("likelihood", (index,), self.best(writers).exemplars)
                self.voters += [voter] * (voter not in own)

    def _hear_up_to(self, count: int) -> None:
        for voter in sorted(self.voters, key=lambda voter: voter.kind == "likelihood"):
            if not self._heard[voter]:  # the first row pays for loading and for reading the exemplars, so is not timed
                self.hear(self.cases[:1], voter, self.voters)
            start = self._journal.seconds
            self.hear(self.cases[self._heard[voter] : count], voter, self.voters)
            self._seconds[voter] += self._journal.seconds - start
            self._heard[voter] = count

    def _check_models(self) -> None:
        if not any(case.candidates(self.voters) for case in self.cases):
            raise self.cases[0].errors[0]

    def _drop(self, remaining: int) -> None:
        running = [voter for voter in self.voters if voter.kind not in ("likelihood", "neighbours")]
        scores = {voter: self.scores(voter) for voter in running}
        # A weak model may still tell when a strong one is wrong.
        witnesses = {self.best(v for v in running if v.models == own.models) for own in running if len(own.models) == 1}
        for voter in reversed(running) if remaining else ():
            if any(voter in other.with_needs for other in scores if other != voter):
                continue
            slow = self.seconds([voter]) * remaining > PATIENCE
            for rival in (other for other in scores if other != voter and (_is_plain(other) or not _is_plain(voter))):
                lead, error = paired(scores[voter], scores[rival])
                dearer = self.seconds(voter.with_needs) > 2 * self.seconds(rival.with_needs)
                if lead + 2 * error < 0 and voter not in witnesses:
                    self.dropped[voter] = f"clearly behind {self.panel.name(rival)}"
                elif slow and dearer and lead + error < WORTH_WAITING:
                    self.dropped[voter] = f"over twice as slow as {self.panel.name(rival)}, and not clearly better"
            if voter in self.dropped:
                del scores[voter]
        self.voters = [voter for voter in self.voters if not voter.with_needs & self.dropped.keys()]

    def _own_answer(self, case: Case, voter: Voter, centres: features.Centres) -> Completion | None:
        name = "neighbours: regression" if voter == NEIGHBOURS else str(voter)
        if voter.kind == "greedy":
            return next(iter(case.written[voter]), None)
        options = features.whole_answers(self.panel, case, [voter], centres)
        return max(options, key=lambda option: option.features.get(name, 0.0)).answer if options else None


def paired(scores: Sequence[float], others: Sequence[float]) -> tuple[float, float]:
    """The mean lead and its standard error, with one row of disagreement added so that it is never 0."""
    gains = [score - other for score, other in zip(scores, others, strict=True)]
    lead = statistics.fmean(gains)
    return lead, math.sqrt(sum((gain - lead) ** 2 for gain in gains) + 1) / len(gains)


def _is_plain(voter: Voter) -> bool:
    """Whether it is what a user would do without an ensemble."""
    return voter.kind == "greedy" and len(voter.models) == 1 and voter.exemplars != "nearest"
