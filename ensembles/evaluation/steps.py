"""Every step of a logged conversation, checked as one reply that has a line for each."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ensembles.claims.checkers import Checker
from ensembles.claims.claim import Checked, Claim
from ensembles.pedal.checking import check
from ensembles.rows.logs import answer_in, said_in
from ensembles.scoring.values import as_calls, as_text


def turn_of(reply: Any) -> dict[str, Any]:
    """A reply that was logged beside its messages."""
    calls = as_calls(answer := answer_in(reply))
    return {"role": "assistant", "content": "" if calls else as_text(answer), "tool_calls": calls}


def steps_in(turns: Sequence[dict[str, Any]]) -> dict[int, str]:
    """Each turn that calls a tool or follows a result, as text and by its place."""
    return {
        place: as_text(said_in(turn)) if turn.get("tool_calls") else turn["content"]
        for place, turn in enumerate(turns)
        if turn["role"] == "assistant" and (turn.get("tool_calls") or (place and turns[place - 1]["role"] == "tool"))
    }


def check_steps(turns: Sequence[dict[str, Any]], tools: Any, checker: Checker) -> Checked:
    """Its confidence is that of the worst step."""
    claims, errors, confidence, start = [], list[Exception](), 1.0, 0
    for place, text in steps_in(turns).items():
        checked = check(turns[: place + 1], tools=tools, checker=checker)
        for number, claim in enumerate(checked.claims or [Claim(text, "supported", 1.0)]):
            left, right = claim.span or (len(text) if number else 0, len(text))  # a call is marked once
            claims.append(replace(claim, span=(start + left, start + right)))
        errors, confidence, start = errors + checked.errors, min(confidence, checked.confidence), start + len(text) + 1
    return Checked(confidence, claims, errors=errors)
