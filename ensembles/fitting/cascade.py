"""`fit(max_loss=...)`: ask every model once for each row, and find the cheapest stages that lose no more than that."""

import itertools
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from ensembles.backends.calls import Backend
from ensembles.deciding.cascade import Cascade, Tier
from ensembles.deciding.panel import Panel
from ensembles.errors import InvalidInputError
from ensembles.fitting import rows as from_rows
from ensembles.fitting.duplicates import groups_of
from ensembles.fitting.fit import FitOptions, Rows
from ensembles.fitting.journal import journal_at
from ensembles.fitting.recording import Numbers, Recording
from ensembles.rows.files import Row
from ensembles.scoring import intervals
from ensembles.scoring.scorers import ScorerLike

FEWEST_ROWS = 100
FOLDS = 10
MOST_MARGIN = 0.75  # of max_loss
_NO_GUARANTEE = (
    "The stages were chosen by an estimate on these rows, which is no guarantee. For one, fit without max_loss and "
    "set min_accuracy."
)
Places = np.ndarray[Any, Any]


@dataclass(frozen=True)
class Outcome:
    """How some stages did on each row."""

    tiers: tuple[Tier, ...]
    scores: Numbers
    costs: Numbers
    escalated: Numbers


def fit_cascade(
    panel: Panel, dear: Backend | None, rows: Rows, scorer: ScorerLike, how: FitOptions, max_loss: float
) -> Cascade:
    if isinstance(max_loss, bool) or not (isinstance(max_loss, int | float) and 0 <= max_loss < 1):
        raise InvalidInputError(f"max_loss is a share from 0 to below 1, such as 0.01 for one point; got {max_loss!r}.")
    if dear is None or not panel.models:
        raise InvalidInputError("max_loss is what cheaper models may lose against escalate_to. Pass models and that.")
    given = from_rows.read(rows, panel, needs_answer=False)
    extra = from_rows.read(how.holdout, panel, needs_answer=False) if how.holds_rows else []
    if (count := len({row.key for row in given})) < FEWEST_ROWS:
        raise InvalidInputError(
            f"max_loss needs at least {FEWEST_ROWS} different rows, and there are {count}. They need no answers."
        )
    folds, chosen_on = _folds([*given, *extra], len(given), how, panel.options.seed)
    recording = Recording(panel, dear, [*given, *extra], scorer)
    with journal_at(how.journal) as journal:
        recording.ask(journal, how.progress or (lambda *_: None))
    outcomes = [_replayed(tiers, recording) for tiers in _all_tiers(len(panel.models))]
    chosen = _cheapest(outcomes, chosen_on, max_loss)
    # Each row is reported under the stages that would have been chosen without it.
    blind = [_cheapest(outcomes, np.setdiff1d(chosen_on, fold), max_loss).scores[fold] for fold in folds]
    report = _report(recording, outcomes, chosen, np.concatenate(folds), np.concatenate(blind), max_loss)
    report["rows"] = {"fitted": len(chosen_on), "reported": sum(map(len, folds))}
    return Cascade(chosen.tiers, [model.signature for model in recording.models], report)


def _all_tiers(count: int) -> Iterable[tuple[Tier, ...]]:
    """None; one, two or three models that must agree; or two, and a third that settles a split or answers it."""
    yield ()
    for size in (1, 2, 3):
        yield from ((Tier(models, size),) for models in itertools.combinations(range(count), size))
    for pair in itertools.combinations(range(count), 2):
        for third in (model for model in range(count) if model not in pair):
            yield Tier(pair, 2), Tier(tuple(sorted((*pair, third))), 2)
            yield Tier(pair, 2), Tier((third,), 1)


def _replayed(tiers: tuple[Tier, ...], recording: Recording) -> Outcome:
    """A row pays once for each model that it reaches."""
    is_open = np.ones(len(recording.rows), dtype=bool)
    scores, reached = recording.single_scores[-1].copy(), np.zeros(recording.costs.shape, dtype=bool)
    for tier in tiers:
        passes, own = recording.decided(tier, is_open)
        reached[list(tier.models)] |= is_open
        scores[is_open & passes] = own[is_open & passes]
        is_open &= ~passes
    reached[-1] = is_open
    return Outcome(tiers, scores, (recording.costs * reached).sum(axis=0), is_open)


def _cheapest(outcomes: Sequence[Outcome], rows: Places, max_loss: float) -> Outcome:
    """The cheapest of many that pass has usually been lucky, so each must pass by a standard error, within reason."""

    def passes(outcome: Outcome) -> bool:
        losses = (outcomes[0].scores - outcome.scores)[rows]
        margin = min(losses.std() / len(rows) ** 0.5, MOST_MARGIN * max_loss)
        return bool(losses.mean() + margin <= max_loss + 1e-9)

    return min(filter(passes, outcomes), key=lambda one: (one.costs[rows].sum(), -one.scores[rows].sum()))


def _folds(rows: Sequence[Row], given: int, how: FitOptions, seed: int) -> tuple[list[Places], Places]:
    """The rows to report on, and those to choose on. Near-duplicates stay together."""
    everything = np.arange(len(rows))
    if given < len(rows):
        return [everything[given:]], everything[:given]
    if not (how.holdout is None or (isinstance(how.holdout, float) and 0 < how.holdout < 1)):
        raise InvalidInputError(f"holdout is a share between 0 and 1, or the rows to report on; got {how.holdout!r}.")
    groups = groups_of(rows)
    groups = groups if len(set(groups)) >= FEWEST_ROWS / 2 else list(range(len(rows)))
    order = random.Random(seed).sample(sorted(set(groups)), len(set(groups)))
    if how.holdout is None:
        return [np.flatnonzero(np.isin(groups, order[fold::FOLDS])) for fold in range(FOLDS)], everything
    is_held = np.isin(groups, order[: max(1, int(how.holdout * len(order)))])
    return [everything[is_held]], everything[~is_held]


def _report(
    recording: Recording, outcomes: Sequence[Outcome], chosen: Outcome, rows: Places, scores: Numbers, max_loss: float
) -> dict[str, Any]:
    names, dear = [model.name for model in recording.models], outcomes[0]
    loss = intervals.difference(dear.scores[rows].tolist(), scores.tolist())
    saving = 1 - chosen.costs[rows].sum() / dear.costs[rows].sum() if dear.costs[rows].any() else 0.0
    stages = [{"models": [names[model] for model in tier.models], "needed": tier.needed} for tier in chosen.tiers]
    measure, what = recording.measure, "the bill" if recording.unit == "dollars" else "the time"
    gain = intervals.difference(scores.tolist(), dear.scores[rows].tolist())
    change = f"gains {gain.show()}" if gain.value > 0 else f"loses {loss.show()}"
    verdict = (
        f"The cascade saves {saving:.0%} of {what} of {names[-1]}, and escalates {chosen.escalated[rows].mean():.0%} "
        f"of the questions. On held-out rows it {change} points of {measure}."
        if chosen.tiers
        else f"Nothing cheaper stays within max_loss={max_loss:g} in {measure}, so {names[-1]} answers alone."
    )
    singles = zip(names, recording.single_scores, recording.costs, strict=True)
    return {
        "kind": "cascade",
        "verdict": verdict,
        "max_loss": max_loss,
        "stages": stages,
        "measure": measure,
        "scorer": recording.scorer.name,
        "unit": recording.unit,
        "loss": {name: points / 100 for name, points in vars(loss).items()},
        "saving": float(saving),
        "escalated": float(chosen.escalated[rows].mean()),
        "fitted": {"name": "The cascade", "score": float(scores.mean()), "cost": float(chosen.costs[rows].mean())},
        "models": [
            {"name": name, "score": float(own[rows].mean()), "cost": float(costs[rows].mean())}
            for name, own, costs in singles
        ],
        "spent": float(recording.costs.sum()),
        "notes": [*recording.notes, _NO_GUARANTEE],
    }
