"""A reply, against the question's passages or, if the user asks for that, against the prompt itself."""

import re
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Completion, Messages, Results, Steps, advance
from ensembles.chat.messages import read_messages
from ensembles.claims.claim import Checked
from ensembles.claims.verify import verify
from ensembles.deciding import forms
from ensembles.deciding.finding import Finding
from ensembles.deciding.given import text_only
from ensembles.deciding.poll import Poll
from ensembles.scoring.labels import enum_of
from ensembles.text.passages import Passage, paragraphs
from ensembles.text.sentences import sentences

LONGEST_QUESTION = 300  # characters
_LABELLED = re.compile(r"^\W*(?:user )?(?:question|query|frage|pregunta)\W*:\s*(.+)", re.IGNORECASE | re.MULTILINE)
_NUMBERED = re.compile(r"(?:^|(?<=: ))(?:\[|Source )(\d+)[\]:]", re.MULTILINE)
_MARKS = ("?", "\uff1f")


def against_passages(poll: Poll, reply: Completion) -> Steps[Finding | None]:
    question, options = poll.question, poll.panel.options
    if question.purpose.is_inner or _asks_back(poll, reply):
        return Finding(is_owed=True, is_exempt=options.decline_with is not None)
    stated: Any = reply.text if reply.value is None else reply.value
    if reply.tool_calls and forms.forced_tool(question) and not question.purpose.searches:
        stated = reply.tool_calls[0].arguments  # one forced tool is a way to ask for an object
    elif reply.tool_calls:
        return Finding(is_exempt=all(call.name in question.purpose.searches for call in reply.tool_calls))
    if question.passages is not None:
        passages, asked, own = [*question.passages, *_other_results(poll)], question.sought, len(question.passages)
        are_numbered = question.passages_in is not None or len(question.found_at) == 1
    elif poll.panel.checks_prompt and not question.after:
        passages, asked, are_numbered = _in_prompt(poll)
        own = len(passages)
    else:
        return None
    steps = verify(stated, passages, asked, poll.panel.checker, citations=are_numbered)
    return _finding(poll, (yield from _recorded(poll, steps)), own)


def _finding(poll: Poll, checked: Checked, passages: int) -> Finding:
    """A label states nothing, and a fit has measured what an unsupported reply is worth."""
    is_unsupported = checked.confidence < 0.5 and not (poll.panel.scorer or enum_of(forms.asked_schema(poll.question)))
    is_veto = is_unsupported or (checked.contradicted and not poll.panel.labelled.labels)
    return Finding(
        [replace(claim, sources=[one for one in claim.sources if one.index < passages]) for claim in checked.claims],
        [source for source in checked.sources if source.index < passages],
        checked.confidence,
        cap=checked.confidence if is_veto else 1.0,
        is_veto=is_veto,
        errors=checked.errors,
    )


def _asks_back(poll: Poll, reply: Completion) -> bool:
    """A rewritten follow-up is no answer, so there is nothing to decline. A chain gives no other sign of one."""
    question, text = poll.question, reply.text.strip()
    if poll.panel.options.decline_with is None or poll.panel.scorer or question.passages is not None:
        return False
    return bool(question.before) and not reply.tool_calls and text.endswith(_MARKS) and len(sentences(text)) == 1


def _other_results(poll: Poll) -> list[Passage]:
    """What an agent's other tools said is evidence too, though no source."""
    turns = enumerate(poll.question.turns)
    results = [turn for place, turn in turns if turn.get("role") == "tool" and place not in poll.question.found_at]
    return [Passage(text) for _, text in _texts(results)]


def _in_prompt(poll: Poll) -> tuple[list[Passage], str, bool]:
    """What the model did not write itself, the question, which is no evidence, and whether it has numbered passages.

    Those come first, so that [2] is the second.
    """
    prompt = poll.panel.layout.prompt(poll.question, [])
    texts = _texts([{"role": "user", "content": prompt}] if isinstance(prompt, str) else prompt)
    questions = [_question_in(text) for role, text in texts if role == "user"]
    numbered: list[Passage] = []
    others: list[Passage] = []
    for role, text in (pair for pair in texts if pair[0] != "assistant"):
        for question in questions:
            if question.endswith(_MARKS) or question in map(str.strip, _LABELLED.findall(text)):
                text = text.replace(question, "")
        opening, *rest = _NUMBERED.split(text)
        if rest and rest[::2] == [str(number + 1) for number in range(len(rest) // 2)]:
            others, text = others + numbered, opening
            numbered = [Passage(part.strip(), None, {"role": role}) for part in rest[1::2]]
        others += [Passage(part, None, {"role": role}) for part in paragraphs(text)]
    return numbered + others, questions[-1] if questions else "", bool(numbered)


def _question_in(turn: str) -> str:
    if labelled := _LABELLED.findall(turn):
        return str(labelled[-1]).strip()
    ends = sentences(turn[:LONGEST_QUESTION])[:1] + sentences(turn[-2 * LONGEST_QUESTION :])
    asked = [sentence for sentence in ends if sentence.endswith(_MARKS)]
    return asked[-1] if asked else turn if len(turn) <= LONGEST_QUESTION else ""


def _texts(turns: Messages) -> list[tuple[str, str]]:
    read = [read_messages([text_only(turn)], may_be_empty=True)[0] for turn in turns]
    return [(message.role, message.content) for message in read if message.content]


def _recorded(poll: Poll, steps: Steps[Checked]) -> Steps[Checked]:
    """The tokens of a language model that checks count towards the question's."""
    results: Results | None = None
    while True:
        calls, checked = advance(steps, results)
        if calls is None:
            return checked  # type: ignore[no-any-return]
        results = yield calls
        poll.record([result for result in results if isinstance(result, Completion) and result.text])
