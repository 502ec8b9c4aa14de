"""Whether two replies to one question are votes for the same answer."""

import re
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Completion, Steps
from ensembles.claims import sameness
from ensembles.claims.finals import Final, final_of, whole
from ensembles.claims.silence import gives_up
from ensembles.claims.split import split
from ensembles.claims.values import values_in
from ensembles.claims.wording import LONGEST, may_be_reworded
from ensembles.deciding import answers, forms
from ensembles.deciding.poll import Poll
from ensembles.errors import InvalidInputError, InvalidOutputError
from ensembles.scoring.labels import in_order
from ensembles.text.language import language_of
from ensembles.text.leaves import leaves

NEAR_MISS = 0.5  # the most that an answer counts for one that is not the same
ENTAILED = 0.9
SHORT = 5  # words
QUESTION_SHOWN = 400  # characters
_CODE = re.compile(r"[\d/]|[a-z][A-Z]")


def agree(poll: Poll, one: Completion, other: Completion) -> bool:
    """Replies that could call a tool and do not agree on that, unless they give answers that differ."""
    if same_content(poll, one, other):
        return True
    if not (_declines_tools(poll, one) and _declines_tools(poll, other)):
        return False
    first, second = (_new_values(poll, reply) for reply in (one, other))
    differ = bool(first - second and second - first)
    return not (differ or (_answers_itself(poll, one) and _answers_itself(poll, other)))


def has_answer(poll: Poll, reply: Completion) -> bool:
    """False if it is empty, or says that it does not know. A label such as "unknown" is an answer."""

    def has() -> bool:
        if reply.tool_calls or _declines_tools(poll, reply):
            return bool(answers.spell(reply))
        final = final_in(poll, reply)
        said = final.value if final else answers.only_field(answers.output(reply))
        is_label = isinstance(said, str) and len(said.split()) < 2 and (reply.value is not None or "{" in reply.text)
        return is_label or not isinstance(said, str) or said.strip(". ").lower() == "none" or not gives_up(said)

    return poll.once(("has answer", _name(reply)), has)


def same_content(poll: Poll, one: Completion, other: Completion) -> bool:
    def compare() -> bool:
        keys = [extracted(poll, reply) for reply in (one, other)]
        if any(key is not None for key in keys):
            return keys[0] == keys[1]
        finals = final_in(poll, one), final_in(poll, other)
        if (answers.is_structured(one) or answers.is_structured(other)) and not any(finals):
            return _key(poll, one) == _key(poll, other) and not _recases_a_code(one, other)
        first, second = (
            final or whole(_content(poll, reply)) for final, reply in zip(finals, (one, other), strict=True)
        )
        return sameness.same_finals(first, second, _asked(poll))

    pair = frozenset([_name(one), _name(other)])
    return len(pair) == 1 or pair in _entailing(poll) or poll.once(("same", pair), compare)


def closeness(poll: Poll, one: Completion, other: Completion) -> float:
    """1 for replies that agree. Calls of the same tool have in common the arguments that they share."""
    if agree(poll, one, other):
        return 1.0
    names = [[call.name for call in reply.tool_calls] for reply in (one, other)]
    if names[0] != names[1] or extracted(poll, one) is not None:
        return 0.0
    first, second = (reply.tool_calls[0].arguments if names[0] else _content(poll, reply) for reply in (one, other))
    return NEAR_MISS * sameness.closeness(first, second, _asked(poll))


def settle(poll: Poll, pairs: Iterable[tuple[Completion, Completion]]) -> Steps[None]:
    """Texts whose words leave it open are the same if the checker finds that each entails every claim of the other."""
    seen = poll.once("settled", set[Hashable])
    for one, other in () if poll.panel.options.extract_answer or poll.panel.checker.is_off else pairs:
        pair = frozenset([_name(one), _name(other)])
        if pair in seen or any(answers.is_structured(reply) or final_in(poll, reply) for reply in (one, other)):
            continue
        seen.add(pair)
        is_open = not agree(poll, one, other) and may_be_reworded(one.text, other.text, _asked(poll))
        if is_open and (yield from _entail_each_other(poll, one.text, other.text)):
            _entailing(poll).add(pair)


def final_in(poll: Poll, reply: Completion) -> Final | None:
    return poll.once(("final", _name(reply)), lambda: final_of(_content(poll, reply), _asked(poll)))


def extracted(poll: Poll, reply: Completion) -> Hashable:
    """What `extract_answer` reads. None without one, or if the reply has no answer for it."""
    extract, content = poll.panel.options.extractor, _content(poll, reply)
    if extract is None or not content or (reply.tool_calls and callable(poll.panel.options.extract_answer)):
        return None

    def read() -> Hashable:
        try:
            answer = extract(content if reply.tool_calls else reply.text)
        except Exception as error:  # a candidate without an answer in it has no vote
            poll.errors.append(InvalidOutputError(f"extract_answer found no answer: {error!r:.200}"))
            return None
        if isinstance(answer, list):  # as from re.findall
            answer = tuple(answer) or None
        if not isinstance(answer, Hashable):
            raise InvalidInputError(f"extract_answer must return something hashable; got {type(answer).__name__}.")
        return answer

    return poll.once(("extracted", _name(reply)), read)


def _entail_each_other(poll: Poll, first: str, second: str) -> Steps[bool]:
    question, language = _asked(poll)[-QUESTION_SHOWN:], language_of(first)
    for premise, text in ((first, second), (second, first)):
        evidence = f"{question}\n{premise}"
        pairs = [(evidence, f"{claim.about} {claim.said}".strip()) for claim in split(text, question, language)]
        try:
            scores = yield from poll.panel.checker.scores(pairs, [evidence], language)
        except Exception as error:
            if not poll.panel.checker.is_default:
                raise
            poll.errors.append(InvalidOutputError(f"Two replies could not be compared: {error!r:.200}"))
            return False
        if min((score.entailment for score in scores), default=0) < ENTAILED:
            return False
    return True


def _content(poll: Poll, reply: Completion) -> Any:
    """A text or a value. One forced tool is a way to ask for an object, and any other call has none."""
    if reply.tool_calls:
        return (
            reply.tool_calls[0].arguments if forms.forced_tool(poll.question) and len(reply.tool_calls) == 1 else None
        )
    return in_order(answers.output(reply), poll.question.schema)


def _key(poll: Poll, reply: Completion) -> Hashable:
    """An argument that is left out has its default."""
    tools = (
        [tool.get("function", tool) for tool in poll.question.options.get("tools") or ()] if reply.tool_calls else []
    )
    fields = {tool.get("name"): (tool.get("parameters") or {}).get("properties") or {} for tool in tools}

    def defaults(name: str) -> dict[str, Any]:
        own = fields.get(name, {}).items()
        return {key: field["default"] for key, field in own if isinstance(field, Mapping) and "default" in field}

    calls = [replace(call, arguments=defaults(call.name) | call.arguments) for call in reply.tool_calls]
    return answers.key(replace(reply, tool_calls=calls), poll.question.schema)


def _recases_a_code(one: Completion, other: Completion) -> bool:
    """Case says nothing in a word, but aB3x and Ab3X are two ids."""
    values = ([call.arguments for call in reply.tool_calls] or reply.value for reply in (one, other))
    first, second = ({leaf for _, leaf in leaves(value) if isinstance(leaf, str)} for value in values)
    rivals = {text.casefold(): text for text in second - first}
    pairs = [(text, rivals[text.casefold()]) for text in first - second if text.casefold() in rivals]
    return any(_CODE.search(text) and " " not in text for pair in pairs for text in pair)


def _declines_tools(poll: Poll, reply: Completion) -> bool:
    """After a tool's result, the words are the answer."""
    question = poll.question
    may_call = question.options.get("tools") and question.options.get("tool_choice") != "none" and not question.after
    return bool(may_call) and not answers.is_structured(reply)


def _answers_itself(poll: Poll, reply: Completion) -> bool:
    """Whether it gives a final answer, or a word or two that can only be one."""
    is_short = 0 < len(re.findall(r"\w+", reply.text[:200])) <= SHORT and not gives_up(reply.text)
    return is_short or final_in(poll, reply) is not None


def _new_values(poll: Poll, reply: Completion) -> set[str]:
    """The numbers, dates and ids that it adds to the question."""
    said, asked = ({value.keys[0] for value in values_in(text[-LONGEST:])} for text in (reply.text, _asked(poll)))
    return said - asked


def _entailing(poll: Poll) -> set[Hashable]:
    return poll.once("entailing", set)


def _asked(poll: Poll) -> str:
    return str(poll.question.variables["question"])


def _name(reply: Completion) -> Hashable:
    return answers.spell(reply), reply.value is None
