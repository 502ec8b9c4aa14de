"""The distinct answers to a question, or the distinct values of one field, each with what speaks for it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.pedal import answers
from ensembles.pedal.calls import Completion
from ensembles.pedal.fitting.labelled import words
from ensembles.pedal.fitting.voters import NEIGHBOURS, Case, Panel, Voter, continuation
from ensembles.scoring.values import as_text, as_value, canonical

UNLIKELY = -15.0  # log-probabilities below this all say the same
Centres = Mapping[str, Sequence[float]]
"""For each voter that scores labels, its mean log-probability of each: the bias that is taken off."""


@dataclass(frozen=True)
class Option:
    key: Hashable
    answer: Any
    """A `Completion`, or a field's value."""
    features: dict[str, float]


def whole_answers(panel: Panel, case: Case, voters: Sequence[Voter], centres: Centres) -> list[Option]:
    labels, candidates = panel.labels(case.question), case.candidates(voters)
    keys = {id(completion): key_of(panel, case, completion) for completion in (*labels, *candidates)}
    options: dict[Hashable, Option] = {}
    for completion in labels or candidates:
        if (key := keys[id(completion)]) not in options:
            own = {f"label {completion.text}": 1.0} if labels else _of_answer(case, completion, candidates)
            options[key] = Option(key, completion, own)
    for voter in voters:
        if voter.writes:
            _count(options, voter, [keys[id(completion)] for completion in case.written[voter]])
        elif voter.kind == "labels":
            for label, odds, centre in zip(labels, label_odds(panel, case, voter), centres[str(voter)], strict=True):
                options[keys[id(label)]].features[str(voter)] = odds - centre
        elif voter.kind == "likelihood":
            for completion in sorted(candidates, key=lambda candidate: _likelihood(case, voter, candidate)):
                total, tokens = _likelihood(case, voter, completion)
                options[keys[id(completion)]].features.update(
                    {
                        f"{voter}: log": max(total, UNLIKELY),
                        f"{voter}: log per token": max(total / max(tokens, 1), UNLIKELY / 3),
                        f"{voter}: probability": math.exp(total),
                    }
                )
    if NEIGHBOURS in voters:
        _add_neighbours(options, panel, case, None)
    return list(options.values())


def field_values(panel: Panel, case: Case, voters: Sequence[Voter], field: str) -> list[Option]:
    """The voters' values, the field's usual one, and the words of the question that the labelled rows point to."""
    held = [(completion, object_of(completion).get(field)) for completion in case.candidates(voters)]
    usual = [panel.labelled.usual[field]] if field in panel.labelled.usual else []
    span = case.around.likeliest_span(field, case.question.text)
    options: dict[Hashable, Option] = {}
    for value in (*(value for _, value in held), *usual, *filter(None, [span])):
        if (key := canonical(value)) not in options:
            own = {f"usual {field}": 1.0} if value in usual else _of_value(case, field, value)
            options[key] = Option(key, value, own | {"likeliest span": float(bool(span) and key == canonical(span))})
    for voter in voters:
        if voter.writes:
            _count(options, voter, [canonical(object_of(completion).get(field)) for completion in case.written[voter]])
        elif voter.kind == "likelihood" and held:
            odds = sorted(((_likelihood(case, voter, c)[0], canonical(value)) for c, value in held), key=lambda x: x[0])
            for total, key in odds:
                options[key].features[f"{voter}: against the likeliest"] = max(total - odds[-1][0], UNLIKELY) - UNLIKELY
    if NEIGHBOURS in voters:
        _add_neighbours(options, panel, case, field)
    return list(options.values())


def with_none(options: Sequence[Option]) -> list[Mapping[str, float]]:
    """The last option stands for none of these."""
    return [*(option.features for option in options), {"none": 1.0, "none: log options": math.log(len(options) or 1)}]


def label_odds(panel: Panel, case: Case, voter: Voter) -> list[float]:
    """Each label's log-probability, given that the answer is one of them."""
    odds = [_likelihood(case, voter, label)[0] for label in panel.labels(case.question)]
    total = max(odds) + math.log(sum(math.exp(one - max(odds)) for one in odds))
    return [max(one - total, UNLIKELY) for one in odds]


def object_of(completion: Completion) -> Mapping[str, Any]:
    value = as_value(answers.output(completion))
    return value if isinstance(value, dict) else {}


def key_of(panel: Panel, case: Case, completion: Completion) -> Hashable:
    if (known := ("key", answers.spell(completion))) not in case.memo:
        case.memo[known] = panel.key(completion)
    return case.memo[known]  # type: ignore[no-any-return]


def _likelihood(case: Case, voter: Voter, completion: Completion) -> tuple[float, int]:
    total, tokens = case.scored[voter].get(continuation(completion), (UNLIKELY, 1))
    return max(total, 100 * UNLIKELY), tokens


def _count(options: Mapping[Hashable, Option], voter: Voter, keys: Sequence[Hashable]) -> None:
    for key in options.keys() & keys:
        options[key].features[str(voter)] = keys.count(key) / len(keys)


def _add_neighbours(options: Mapping[Hashable, Option], panel: Panel, case: Case, field: str | None) -> None:
    if ("support", field) not in case.memo:
        theirs = [panel.labelled.rows[index].answer for index in case.around.near]
        if field is None:
            keys = [panel.key_of_answer(answer) for answer in theirs]
        else:
            keys = [canonical(answer.get(field) if isinstance(answer, dict) else answer) for answer in theirs]
        case.memo["support", field] = case.around.support(keys)
    for key, option in options.items():
        option.features.update(case.memo["support", field].get(key, {}))


def _of_answer(case: Case, completion: Completion, candidates: Sequence[Completion]) -> dict[str, float]:
    own, question = _terms(completion), case.question
    others = [_terms(other) for other in candidates if other is not completion]
    texts = [
        canonical(text) for text in _texts([c.arguments for c in completion.tool_calls] or answers.output(completion))
    ]
    asked = set(str(question.variables["question"]).casefold().rstrip("?.").split())
    source = str(canonical(question.text))
    return {
        "copied": sum(str(text).rstrip(".") in source for text in texts) / len(texts) if texts else 1.0,
        "repeats the question": len(own & asked) / max(1, len(own)),
        "log words": math.log1p(len(own)),
        "overlap": sum(len(own & other) / max(1, len(own | other)) for other in others) / max(1, len(others)),
        "cut off": float(completion.finish_reason == "length"),
    }


def _of_value(case: Case, field: str, value: Any) -> dict[str, float]:
    text = as_text(value)
    return {
        "copied": float(str(canonical(text)) in str(canonical(case.question.text))),
        "belongs": sum(case.around.belonging(field, word) for word in words(text)),
        "log words": math.log1p(len(words(text))),
    }


def _terms(completion: Completion) -> set[str]:
    return set(answers.spell(completion).casefold().rstrip(".").split())


def _texts(value: Any) -> list[str]:
    """The strings and numbers in a value."""
    if isinstance(value, dict | list):
        return [text for part in (value.values() if isinstance(value, dict) else value) for text in _texts(part)]
    return [] if value is None or isinstance(value, bool) else [as_text(value)]
