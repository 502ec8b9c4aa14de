"""A step of an agent, against its conversation."""

from dataclasses import replace

from ensembles.backends.calls import Completion, Steps
from ensembles.claims.arguments import WORKED_OUT
from ensembles.claims.calls import least_support
from ensembles.claims.results import report_checked
from ensembles.deciding import forms
from ensembles.deciding.finding import Finding
from ensembles.deciding.poll import Poll
from ensembles.deciding.tools.step import Step


def against_conversation(poll: Poll, reply: Completion) -> Steps[Finding | None]:
    """Values that were given do not make a reply right, so they can only lower its confidence."""
    question, checker = poll.question, poll.panel.checker
    if reply.tool_calls:
        # One forced tool is a way to ask for an object.
        claims = Step.of(poll).transcript.claims(reply.tool_calls, is_object=bool(forms.forced_tool(question)))
        return Finding(claims, cap=least_support(claims), is_veto=least_support(claims) < WORKED_OUT)
    if not question.after or question.passages is not None or reply.value is not None:
        return None
    checked = yield from report_checked(reply.text, Step.of(poll).transcript, checker)
    is_veto = any(claim.verdict != "supported" and claim.support < WORKED_OUT for claim in checked.claims)
    found = Finding(checked.claims, cap=checked.confidence, is_veto=is_veto, is_owed=True, errors=checked.errors)
    if checker.is_chosen and checked.claims:
        return replace(found, support=checked.confidence)
    is_undisputed = all(poll.key(other) == poll.key(reply) for vote in poll.votes.values() for other in vote.replies)
    return replace(found, is_exempt=not is_veto and (is_undisputed or not checked.claims))
