"""Every model's reply to every row, with its cost, and how any stage would decide among those replies."""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from ensembles.backends import prices, retries
from ensembles.backends.calls import Backend, Completion, is_lasting, together
from ensembles.backends.dispatch import dispatch
from ensembles.deciding import agreement, answers
from ensembles.deciding.cascade import Tier, logger
from ensembles.deciding.decision import Decision
from ensembles.deciding.escalation import escalating
from ensembles.deciding.panel import Panel
from ensembles.deciding.plan import Stage
from ensembles.deciding.poll import Poll
from ensembles.fitting.journal import Journal
from ensembles.fitting.rows import check_answers
from ensembles.reply import Usage
from ensembles.rows.files import Row
from ensembles.rows.journal import Progress
from ensembles.scoring.scorers import ScorerLike, scorer_for
from ensembles.scoring.text import read_words, reader_for
from ensembles.scoring.values import as_calls

AT_ONCE = 32  # rows, after which the journal is written
USUAL_REPLY = 300  # tokens
UNREADABLE = 0.1  # a score so low that the scorer must be at fault
Numbers = np.ndarray[Any, Any]


class Recording:
    """Arrays have a line for each model, `escalate_to` last, and a column for each row."""

    def __init__(self, panel: Panel, dear: Backend, rows: Sequence[Row], scorer: ScorerLike) -> None:
        self.models, self._options, self._is_own_scorer = [*panel.models, dear], panel.options, scorer is not None
        # A log's reply is one more model's, and no truth.
        self.rows = [replace(row, answer=None) if row.conversation and scorer is None else row for row in rows]
        answered = [row for row in self.rows if row.answer is not None]
        check_answers(answered, panel.options.json_schema)
        self.scorer = scorer_for(scorer, [row.answer for row in answered], panel.options.json_schema)
        self._prices = prices.prices_for(self.models, panel.options.prices)
        self.notes: list[str] = []
        self._polls = [_poll(row, panel) for row in rows]
        self._stages = [Tier((model,), 1).stage(panel.models) for model in range(len(panel.models))]
        self._stages.append(escalating(dear))
        self._decisions: dict[Hashable, dict[int, Decision | None]] = defaultdict(dict)
        self._scores: dict[tuple[int, int], float] = {}

    def _forecast(self) -> str:
        """Said before anything is paid."""
        start = f"The fit asks {len(self.models)} models about {len(self.rows)} rows"
        written, costs = min(USUAL_REPLY, self._options.max_tokens or USUAL_REPLY), []
        sample = self._polls[:: max(1, len(self._polls) // AT_ONCE)]
        for model, stage in zip(self.models, self._stages, strict=True):
            calls = (stage.voters[0].call(poll, stage.voters[0].shown(poll)) for poll in sample)
            read = sum(prices.guessed_usage(call, "").input_tokens for call in calls) // len(sample)
            costs.append(prices.cost_of(Usage(read, written), model, self._prices))
        unknown = [model.name for model, cost in zip(self.models, costs, strict=True) if cost is None]
        if len(unknown) == len(costs):
            return f"{start}. What that will cost is unknown, since none of them has a price."
        dollars = len(self.rows) * sum(filter(None, costs))
        aside = f", besides {', '.join(unknown)}" if unknown else ""
        return f"{start}. That will cost about ${dollars:.2f}{aside}, if a reply takes {written} tokens."

    def ask(self, journal: Journal, progress: Progress) -> None:
        """An outage ends the fit, to be resumed from its journal."""
        logger.warning(self._forecast())
        bills: dict[tuple[int, int], list[prices.ModelCall]] = defaultdict(list)
        seconds = np.zeros((len(self.models), len(self.rows)))
        for backend in self.models:
            backend.load(progress)
        for start in range(0, len(self.rows), AT_ONCE):
            progress("Asking every model", start, len(self.rows))
            some = range(start, min(start + AT_ONCE, len(self.rows)))
            for model, stage in enumerate(self._stages):
                voter, before = stage.voters[0], journal.seconds
                steps = [(voter.ask(self._polls[row], []), bills[model, row]) for row in some]
                billed = together([prices.metered(one, self._prices, bill) for one, bill in steps])
                retries.run(billed, journal.ask, self._options.max_attempts)
                seconds[model, some] = (journal.seconds - before) / len(some)
            for error in (error for row in some for error in self._polls[row].errors if not is_lasting(error)):
                raise error
            if start == 0 and (paid := prices.total([call for bill in bills.values() for call in bill])):
                logger.warning(f"By its first {len(some)} rows, it will be ${paid * len(self.rows) / len(some):.2f}.")
        progress("Asking every model", len(self.rows), len(self.rows))
        dollars = [[prices.total(bills[model, row]) for row in range(len(self.rows))] for model in range(len(seconds))]
        self.costs, self.unit = self._costs(np.array(dollars, dtype=float), seconds)
        self._check_scores()

    def decided(self, tier: Tier, wanted: Numbers) -> tuple[Numbers, Numbers]:
        """For the `wanted` rows, whether the stage would have answered, and the score of its answer."""
        stage = tier.stage(self.models)
        assert stage.threshold
        is_plain = self._is_plain if 1 < len(tier.models) < len(self.models) - 1 else np.zeros_like(wanted)
        passes, scores = is_plain.copy(), self.single_scores[0].copy()
        rows = np.flatnonzero(wanted & ~is_plain).tolist()
        for row, decision in zip(rows, self._decide(stage, rows), strict=True):
            passes[row] = decision is not None and not stage.threshold.objection(decision)
            scores[row] = self._scored(row, decision)
        return passes, scores

    @cached_property
    def single_scores(self) -> Numbers:
        rows = range(len(self.rows))
        return np.array([list(map(self._scored, rows, self._decide(stage, rows))) for stage in self._stages])

    @cached_property
    def _is_plain(self) -> Numbers:
        """The rows on which all cheap models agree, pass and score alike, so that any of them would do the same."""
        cheap = tuple(range(len(self.models) - 1))
        is_plain = (self.single_scores[:-1] == self.single_scores[0]).all(axis=0)
        for tier in (*(Tier((model,), 1) for model in cheap), Tier(cheap, len(cheap))):
            is_plain = is_plain & self.decided(tier, is_plain)[0]
        return np.asarray(is_plain)

    @property
    def measure(self) -> str:
        return "agreement" if all(row.answer is None for row in self.rows) else "accuracy"

    def _decide(self, stage: Stage, rows: Sequence[int]) -> list[Decision | None]:
        """None where no voter could answer. Only a checker is still asked."""
        known = self._decisions[stage.voters]
        if new := [row for row in rows if row not in known]:
            steps = together([stage.decide(self._polls[row]) for row in new], return_exceptions=True)
            for row, outcome in zip(new, retries.run(steps, dispatch, self._options.max_attempts), strict=True):
                if isinstance(outcome, Exception) and not is_lasting(outcome):
                    raise outcome
                known[row] = None if isinstance(outcome, Exception) else outcome
        return [known[row] for row in rows]

    def _scored(self, row: int, decision: Decision | None) -> float:
        if decision and (row, id(decision.answer)) not in self._scores:
            self._scores[row, id(decision.answer)] = self._score(row, decision.answer)
        return self._scores[row, id(decision.answer)] if decision else 0.0

    def _score(self, place: int, reply: Completion) -> float:
        """The default scorer is shown the final answer, since it cannot find one in every kind of working."""
        poll, expected = self._polls[place], self.rows[place].answer
        if expected is None:
            (dear,) = self._decide(self._stages[-1], [place])
            return float(dear is None or dear.answer is reply or agreement.agree(poll, dear.answer, reply))
        if self._is_own_scorer or reply.tool_calls or as_calls(expected):
            return self.scorer.score(answers.output(reply), expected)
        if not isinstance(expected, dict) and (read := agreement.extracted(poll, reply)) is not None:
            return self.scorer.score(str(read), expected)
        if agreement.same_content(poll, poll.panel.written(expected), reply):
            return 1.0
        final = agreement.final_in(poll, reply)
        if final is None or isinstance(expected, dict):
            return self.scorer.score(answers.output(reply), expected)
        is_literal = isinstance(expected, str) and reader_for(expected) is read_words  # whose case a scorer overlooks
        return 0.0 if is_literal else self.scorer.score(str(final.value), expected)

    def _costs(self, dollars: Numbers, seconds: Numbers) -> tuple[Numbers, str]:
        """Beside a paid model, one that runs here is free. A failed call costs what the model's others do."""
        unpriced = [model for model, own in zip(self.models, dollars, strict=True) if np.isnan(own).all()]
        if all(model.is_local and model is not self.models[-1] for model in unpriced):
            usual = np.nansum(dollars, axis=1) / np.maximum(1, np.isfinite(dollars).sum(axis=1))
            self.notes += [f"{model.name} runs here, and counts as free." for model in unpriced]
            return np.where(np.isnan(dollars), usual[:, None], dollars), "dollars"
        names = ", ".join(model.name for model in unpriced)
        self.notes.append(f"No price is known for {names}, so seconds were weighed. To weigh dollars, pass prices.")
        return seconds, "seconds"

    def _check_scores(self) -> None:
        """Where the scorer cannot read the dear model's replies, any other would seem to lose nothing."""
        is_labelled = np.array([row.answer is not None for row in self.rows])
        right = self.single_scores[:, is_labelled].sum(axis=1)
        if right[-1] < max(UNREADABLE * is_labelled.sum(), right.max() / 2):
            self.notes.append(f"Few replies of {self.models[-1].name} match the answers, so those were not used.")
            self.rows, self._scores = [replace(row, answer=None) for row in self.rows], {}
            del self.single_scores
        if unlabelled := sum(row.answer is None for row in self.rows):
            self.notes.append(
                f"On {unlabelled} rows the score is agreement with {self.models[-1].name}. That understates accuracy, "
                "since a cheap model also differs where it is the one that is right."
            )


def _poll(row: Row, panel: Panel) -> Poll:
    """With the question as an app would give it, for an `escalate_to` that is a Pedal."""
    variables = row.inputs(panel.layout.wording.fields)
    question = variables.pop("question", None)
    return Poll(panel.layout.wording.of_row(row), panel, given=(row.messages or question, variables))
