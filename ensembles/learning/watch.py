"""The policy of learning: how many questions to check, when to fit again, and when a promise has lapsed."""

from dataclasses import dataclass, replace
from typing import Self

WANTED_CHECKS = 1200  # the share that is checked falls to its floor as this many are gathered
FEWEST_NEW, MOST_NEW, GROWTH = 100, 5000, 0.5  # of answers between two fits
REMEMBERED = 400  # verdicts, and answers
# A run is a shift if chance would give it less often than this. Unknown answers are tested far more often.
DISAGREEMENT_ALARM, UNKNOWN_ALARM = 2e-4, 1e-6


@dataclass(frozen=True)
class Watch:
    """What all workers know of one task's traffic. The strings hold a 0 or a 1 for each event, the newest last."""

    answers: int = 0
    """All that the teacher and people have given."""
    shifted_at: int = 0
    """The count of answers when the traffic last shifted. Earlier checks support no promise."""
    checks: int = 0
    """Since then."""
    shifts: int = 0
    disagreed: str = ""
    """For each checked question that the student would have answered, whether the teacher said otherwise."""
    unknown: str = ""
    """For each of the teacher's answers, whether it was one that the student had never seen."""

    def check_share(self, floor: float) -> float:
        return max(floor, 1 - self.checks / WANTED_CHECKS)

    def is_due(self, fitted_at: int) -> bool:
        """Whether a fit that was made at that count of answers is to be renewed."""
        start = max(fitted_at, self.shifted_at)
        wanted = min(MOST_NEW, max(FEWEST_NEW, GROWTH * (start - self.shifted_at)))
        return self.answers - start >= wanted

    def after(self, *, checked: bool, agreed: bool | None, unknown: bool | None, target: float) -> Self:
        """With one more answer. `agreed` and `unknown` are None where the student had no say."""
        watch = replace(
            self,
            answers=self.answers + 1,
            checks=self.checks + 1 if checked else self.checks,
            disagreed=_remember(self.disagreed, None if agreed is None else not agreed),
            unknown=_remember(self.unknown, unknown),
        )
        disagrees_too_often = agreed is False and _chance_of_run(watch.disagreed, 1 - target) < DISAGREEMENT_ALARM
        has_new_labels = unknown and _has_new_labels(watch.unknown)
        if disagrees_too_often or has_new_labels:
            return type(self)(answers=watch.answers, shifted_at=watch.answers, shifts=self.shifts + 1)
        return watch


def _remember(events: str, event: bool | None) -> str:
    return events if event is None else f"{events}{event:d}"[-REMEMBERED:]


def _has_new_labels(unknown: str, recent: int = 30) -> bool:
    """Some traffic has a steady trickle of unknown answers, so the recent ones are compared with those before."""
    earlier = unknown[:-recent]
    usual_share = (earlier.count("1") + 2) / (len(earlier) + 2)
    return _chance_of_run(unknown[-recent:], usual_share) < UNKNOWN_ALARM


def _chance_of_run(events: str, share: float) -> float:
    """The binomial chance of so many ones among the last few events, for the number of events where it is least."""
    from scipy.special import bdtrc

    lengths = [length for length, event in enumerate(reversed(events), 1) if event == "1"]
    return float(bdtrc(range(len(lengths)), lengths, share).min())
