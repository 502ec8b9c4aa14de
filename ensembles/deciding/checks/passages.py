"""A reply, against the question's passages."""

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import Poll


def against_passages(poll: Poll, reply: Completion) -> Steps[Finding | None]:
    yield from ()
    return Finding(sources=poll.question.sources(reply))
