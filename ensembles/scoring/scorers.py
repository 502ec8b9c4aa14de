"""The scorers. An output is a reply's text, a parsed JSON value, or its tool calls."""

import numbers
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ensembles.errors import InvalidInputError
from ensembles.options import refuse_unknown
from ensembles.scoring import labels, text, values

NEARLY = 0.8  # the partial score that counts as right
FEW_LABELS = 20  # so few distinct answers may be labels, even if none is repeated
Marking = Callable[[Any, Any], float]
"""From an output and the expected answer to a score from 0 to 1."""


@dataclass(frozen=True)
class Scorer:
    name: str
    """Always a built-in's. For a user's function, it is the one that reads."""
    read: Callable[[Any], Hashable | None]
    """The answer in an output, equal for outputs that say the same. None if there is none to read."""
    score: Marking
    pass_mark: float = 1.0

    def is_right(self, score: float) -> bool:
        return score >= self.pass_mark - 1e-9


def _of_text(name: str, read: Callable[[str], Any], score: Marking | None = None, pass_mark: float = 1.0) -> Scorer:
    """A list of expected answers holds alternatives."""

    def same(reply: str, expected: str) -> bool:
        return (answer := read(reply)) is not None and answer == read(expected)

    def best(output: Any, expected: Any) -> float:
        if isinstance(value := values.as_value(output), list) and value == values.as_value(expected):
            return 1.0  # however either is spaced
        accepted = expected if isinstance(expected, list) and expected else [expected]
        return float(max((score or same)(_spoken(output), _spoken(each)) for each in accepted))

    return Scorer(name, lambda output: read(_spoken(output)), best, pass_mark)


def _spoken(output: Any) -> str:
    """Under a schema, an answer comes in quotes, or as an object's only field."""
    value = values.as_value(output)
    if isinstance(value, dict) and len(value) == 1:
        return values.as_text(*value.values())
    return value if isinstance(value, str) else values.as_text(output)


def _tokens(reply: str) -> tuple[str, ...] | None:
    """SQuAD's: case, punctuation and English articles aside. A Chinese or Japanese character is a word."""
    words = re.findall(r"[\u2e80-\u9fff]|[^\s\u2e80-\u9fff]+", re.sub(r"[^\w\s]|_", "", str(values.canonical(reply))))
    return tuple(word for word in words if word not in ("a", "an", "the")) or tuple(words) or None


def _f1(reply: str, expected: str) -> float:
    found, wanted = Counter(_tokens(reply)), Counter(_tokens(expected))
    return 2 * (found & wanted).total() / max(1, found.total() + wanted.total())


def _calls_right(output: Any, expected: Any) -> float:
    """An expected answer that is no call asks for none."""
    return float(values.read_calls(output) == values.read_calls(expected))


def _read_set(output: Any) -> frozenset[Hashable] | None:
    found = labels.label_set(output)
    return None if found is None else frozenset(map(values.canonical, found))


def _set_f1(output: Any, expected: Any) -> float:
    found, wanted = _read_set(output), _read_set(expected)
    if found is None or wanted is None:
        return 0.0
    if found == wanted:
        return 1.0
    return 2 * len(found & wanted) / (len(found) + len(wanted))


def _json_scorer(schema: labels.Schema | None) -> Scorer:
    """Where the schema has an array of an enum, its order does not count."""

    def ordered(output: Any) -> Any:
        value = values.as_value(output)
        return labels.in_order(value, schema) if isinstance(value, dict | list) else output

    return Scorer(
        "json",
        lambda output: values.read_value(ordered(output)),
        lambda output, expected: values.fields_right(ordered(output), ordered(expected)),
    )


SCORERS = {
    scorer.name: scorer
    for scorer in (
        _of_text("auto", text.read_words, text.is_correct),
        _of_text("exact", text.read_words),
        _of_text("number", text.read_number),
        _of_text("choice", text.read_choice),
        _of_text("math", text.read_math, partial(text.is_correct, is_math=True)),
        _of_text("f1", _tokens, _f1, NEARLY),
        _json_scorer(None),
        Scorer("set", _read_set, _set_f1),
        Scorer("tool_call", values.read_calls, _calls_right),
    )
}
_KINDS: dict[object, str] = {text.read_number: "number", text.read_choice: "choice", text.read_math: "math"}
ScorerLike = Scorer | str | Marking | None


def scorer_for(scorer: ScorerLike, answers: Iterable[Any], schema: labels.Schema | None = None) -> Scorer:
    """The scorer named, or else the one that suits the `answers` and `schema`, scoring by the function if given one."""
    if isinstance(scorer, Scorer):
        return scorer
    expected = [answer for answer in answers if answer is not None]
    name = _suited(expected, schema) if scorer is None or callable(scorer) else str(scorer)
    refuse_unknown([name], SCORERS, "scorer")
    chosen = _json_scorer(schema) if name == "json" else SCORERS[name]
    if callable(scorer):
        return replace(chosen, score=_checked(scorer), pass_mark=NEARLY)
    if name == "set":
        _check_sets(expected)
    return chosen


def _suited(answers: Sequence[Any], schema: labels.Schema | None) -> str:
    kinds = set(map(_kind, {repr(answer): answer for answer in answers}.values()))
    if "tool_call" in kinds:
        return "tool_call"
    if labels.set_enum_of(schema):
        return "set"
    if "json" in kinds:
        return "json"
    if "math" in kinds:
        return "math"
    if _are_codes([str(answer) for answer in answers]) or _share_a_number(map(str, labels.enum_of(schema) or ())):
        return "exact"
    return kinds.pop() if len(kinds) == 1 else "auto"


def _are_codes(answers: Sequence[str]) -> bool:
    """Whether answers that look like numbers are labels, which differ where numbers do not: 007, or 3.1 and 3.10."""
    distinct = set(answers)
    if any(re.fullmatch(r"0\d+(\.\d+)?", answer) for answer in distinct):
        return True
    if len(distinct) <= len(answers) / 2:  # labels repeat, and amounts seldom do
        return _share_a_number(distinct)
    # Among a few amounts, 1,200 and 1200.00 are the same one.
    return len(distinct) <= FEW_LABELS and _share_a_number(re.sub(r"^\$|,|\.0+$", "", answer) for answer in distinct)


def _share_a_number(answers: Iterable[Any]) -> bool:
    counts = Counter(text.as_number(str(spelling)) for spelling in set(map(values.canonical, answers)))
    return any(count > 1 for number, count in counts.items() if number is not None)


def keeping_apart(scorer: Scorer, labels: Iterable[Any]) -> Scorer:
    """`scorer`, unless it would take two of a closed set's labels for one, as it might 1 and +1."""
    if scorer.name not in ("auto", "number", "math") or not _share_a_number(map(values.as_text, labels)):
        return scorer
    exact = SCORERS["exact"]
    return exact if scorer is SCORERS[scorer.name] else replace(scorer, name=exact.name, read=exact.read)


def _check_sets(answers: Sequence[Any]) -> None:
    for answer in answers:
        if labels.label_set(answer) is None:
            raise InvalidInputError(
                f'The answers are scored as sets of labels, but one is {answer!r:.60}. Write a JSON list: ["a", "b"].'
            )


def _kind(answer: Any) -> str:
    if isinstance(answer, dict | list):
        return "tool_call" if values.as_calls(answer) else "json"
    return _KINDS.get(text.reader_for(str(answer)), "exact")


def _checked(function: Marking) -> Marking:
    """The function sees text where text is expected, and otherwise the parsed value."""

    def score(output: Any, expected: Any) -> float:
        seen = output if isinstance(output, str) and isinstance(expected, str) else values.as_value(output)
        try:
            found: Any = function(seen, expected)
        except Exception as error:
            raise InvalidInputError(f"The scorer raised {error!r} on the output {seen!r:.200}.") from error
        if not ((isinstance(found, numbers.Real) or found in (True, False)) and 0 <= float(found) <= 1):
            raise InvalidInputError(f"A scorer returns True, False or a number from 0 to 1; got {found!r:.60}.")
        return float(found)

    return score
