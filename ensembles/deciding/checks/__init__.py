"""The checks. Each holds a reply against one kind of evidence, whichever voter gave it."""

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding import answers
from ensembles.deciding.checks.calls import against_conversation
from ensembles.deciding.checks.negation import against_rows
from ensembles.deciding.checks.passages import against_passages
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import Poll

CHECKS = (against_passages, against_conversation, against_rows)


def finding_on(poll: Poll, reply: Completion) -> Steps[Finding]:
    """What all the checks find. A reply is checked once, and only if a combiner asks."""
    known = answers.spell(reply), reply.value is None
    if known not in poll.findings:
        found = Finding()
        for check in CHECKS:
            found += (yield from check(poll, reply)) or Finding()
        poll.findings[known] = found
    return poll.findings[known]
