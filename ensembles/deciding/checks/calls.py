"""A step of an agent, against its conversation."""

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding import forms
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import Poll
from ensembles.deciding.tools.step import MADE_UP, Step


def against_conversation(poll: Poll, reply: Completion) -> Steps[Finding | None]:
    yield from ()
    question = poll.question
    if reply.tool_calls:
        # One forced tool is a way to ask for an object, whose fields may say anything.
        is_made_up = not forms.forced_tool(question) and Step.of(poll).has_made_up_arguments(reply)
        return Finding(cap=MADE_UP) if is_made_up else None
    if question.after and question.passages is None and reply.value is None:
        return Finding(is_exempt=True, is_owed=True)
    return None
