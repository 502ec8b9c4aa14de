"""Choosing among replies that have evidence: the better supported one gains, and its support is the confidence."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from ensembles.backends.calls import Steps
from ensembles.deciding.agreement import agree
from ensembles.deciding.checks import finding_on
from ensembles.deciding.combiners.base import CUT_OFF, Combiner
from ensembles.deciding.decision import Verdict
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import Poll
from ensembles.deciding.voters.base import Voter

GIVING_UP = 0.25
"""What it is worth to give no answer: more than one that is made up, and less than a supported one of two."""


@dataclass(frozen=True)
class Supported(Combiner):
    otherwise: Combiner
    """For replies on which the evidence has no say, such as calls."""

    def combine(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        """A reranker, if one was asked, puts the sources in order."""
        verdict = yield from super().combine(poll, voters)
        relevance = next(filter(None, (vote.notes.get("relevance") for vote in poll.votes.values())), None)
        if not relevance:
            return verdict
        sources = sorted(verdict.finding.sources, key=lambda source: -relevance[source.index])
        return replace(verdict, finding=replace(verdict.finding, sources=sources))

    def vote(self, poll: Poll, voters: Sequence[Voter]) -> Steps[Verdict]:
        replies = [reply for voter in voters if (reply := voter.answer(poll))]
        findings = []
        for reply in replies:
            findings.append((yield from finding_on(poll, reply)))
        if not replies or any(finding.support is None for finding in findings):
            return (yield from self.otherwise.vote(poll, voters))
        votes = [sum(agree(poll, reply, other) for other in replies) for reply in replies]
        best = max(range(len(replies)), key=lambda at: votes[at] * _worth(findings[at]))
        is_unanimous = votes[best] == len(voters) > 1 and all(reply.is_whole for reply in replies)
        share = 1.0 if replies[best].is_whole else CUT_OFF
        return Verdict(replies[best], 0.0, "weighted", unanimous=is_unanimous, share=share)


def _worth(finding: Finding) -> float:
    return min(finding.support or 0.0, finding.cap) if finding.claims else GIVING_UP
