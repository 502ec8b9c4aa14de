"""The candidates for each part of an answer, with the features that they have whoever votes for them."""

import math
from abc import abstractmethod
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ensembles.backends.calls import Completion
from ensembles.deciding import answers
from ensembles.deciding.fields import words
from ensembles.deciding.poll import WHOLE, Part, Poll
from ensembles.deciding.voters.base import Voter, proposals_of, replies_of
from ensembles.scoring.labels import in_order, label_set
from ensembles.scoring.values import as_text, as_value, canonical


@dataclass(frozen=True)
class Candidate:
    value: Any
    """A `Completion` for the whole answer, a field's value, or whether a label applies."""
    features: dict[str, float]


Candidates = dict[Hashable, Candidate]


class Piece(Part):
    """A part that is less than the whole."""

    @abstractmethod
    def candidates(self, poll: Poll, replies: Sequence[Completion]) -> Candidates: ...


@dataclass(frozen=True)
class Field(Piece):
    name: str

    def key(self, poll: Poll, answer: Completion) -> Hashable:
        return canonical(self._value(poll, answer))

    def candidates(self, poll: Poll, replies: Sequence[Completion]) -> Candidates:
        """The voters' values, the usual one, and the words of the question that the labelled rows point to."""
        index = poll.panel.labelled.words
        usual = [index.usual[self.name]] if self.name in index.usual else []
        span = index.likeliest_span(self.name, poll.question.text, poll.near.hidden)
        candidates: Candidates = {}
        for value in (*(self._value(poll, reply) for reply in replies), *usual, *filter(None, [span])):
            key = canonical(value)
            if key not in candidates:
                features = {f"usual {self.name}": 1.0} if value in usual else self._features(poll, value)
                features["likeliest span"] = float(span is not None and key == canonical(span))
                candidates[key] = Candidate(value, features)
        return candidates

    def _value(self, poll: Poll, answer: Completion) -> Any:
        value = in_order(as_value(answers.output(answer)), poll.question.schema)
        return value.get(self.name) if isinstance(value, dict) else None

    def _features(self, poll: Poll, value: Any) -> dict[str, float]:
        text, index = as_text(value), poll.panel.labelled.words
        return {
            "copied": float(str(canonical(text)) in _source(poll)),
            "belongs": sum(index.belonging(self.name, word, poll.near.hidden) for word in words(text)),
            "log words": math.log1p(len(words(text))),
        }


@dataclass(frozen=True)
class Label(Piece):
    """Whether one label is in a set."""

    name: str

    def key(self, poll: Poll, answer: Completion) -> Hashable:
        return self.name.casefold() in _labels_in(poll, answer)

    def candidates(self, poll: Poll, replies: Sequence[Completion]) -> Candidates:
        return {False: Candidate(False, {"lacks a label": 1.0}), True: Candidate(True, {f"has {self.name}": 1.0})}


def weigh(poll: Poll, voters: Sequence[Voter], by: str, every_label: bool) -> dict[Part, Candidates]:
    """For each part, its candidates with all their features. `by` is "answer", "field" or "label"."""
    replies, proposed = replies_of(poll, voters), proposals_of(poll, voters)
    parts: dict[Part, Candidates] = {}
    if by == "answer":
        parts[WHOLE] = _labels(poll, proposed, every_label) if poll.labels else _answers(poll, proposed)
    else:
        pieces = list(map(Field, poll.panel.labelled.words.fields)) if by == "field" else _likely_labels(poll, replies)
        parts.update((piece, piece.candidates(poll, replies)) for piece in pieces)
    for part, candidates in parts.items():
        for voter in voters:
            for key, features in voter.features(poll, part, proposed).items():
                if key in candidates:
                    candidates[key].features.update(features)
    return parts


def _labels(poll: Poll, proposed: Sequence[Completion], every_label: bool) -> Candidates:
    """Each label has a bias. Among many labels, only those that a voter proposes are worth weighing."""
    labels = poll.panel.labels
    keys = list(labels) if every_label else [key for key in map(poll.key, proposed) if key in labels]
    if not any(key in poll.labels for key in keys):
        keys += poll.labels
    return {key: Candidate(labels[key], {f"label {labels[key].text}": 1.0}) for key in keys}


def _likely_labels(poll: Poll, replies: Sequence[Completion]) -> Sequence[Piece]:
    """Those that a voter or a near row names."""
    labelled = poll.panel.labelled
    named = {label for reply in replies for label in _labels_in(poll, reply)}
    named |= {label.casefold() for index in poll.near.rows for label in label_set(labelled.rows[index].answer) or ()}
    return [Label(str(label)) for label in labelled.labels if str(label).casefold() in named]


def _labels_in(poll: Poll, answer: Completion) -> set[str]:
    return poll.once(("labels", answer.text), lambda: {label.casefold() for label in label_set(answer.text) or ()})


def _answers(poll: Poll, proposed: Sequence[Completion]) -> Candidates:
    candidates: Candidates = {}
    for answer in proposed:
        if poll.key(answer) not in candidates:
            candidates[poll.key(answer)] = Candidate(answer, _features(poll, answer, proposed))
    return candidates


def _features(poll: Poll, answer: Completion, proposed: Sequence[Completion]) -> dict[str, float]:
    own, others = _terms(answer), [_terms(other) for other in proposed if other is not answer]
    values = _values([call.arguments for call in answer.tool_calls] or answers.output(answer))
    copied = [str(canonical(value)).rstrip(".") in _source(poll) for value in values]
    asked = set(str(poll.question.variables["question"]).casefold().rstrip("?.").split())
    return {
        "copied": sum(copied) / len(copied) if copied else 1.0,
        "repeats the question": len(own & asked) / max(1, len(own)),
        "log words": math.log1p(len(own)),
        "overlap": sum(len(own & other) / max(1, len(own | other)) for other in others) / max(1, len(others)),
        "cut off": float(answer.finish_reason == "length"),
    }


def _source(poll: Poll) -> str:
    return poll.once("source", lambda: str(canonical(poll.question.text)))


def _terms(answer: Completion) -> set[str]:
    return set(answers.spell(answer).casefold().rstrip(".").split())


def _values(value: Any) -> list[str]:
    """The strings and numbers in a value."""
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, list):
        return [text for part in value for text in _values(part)]
    return [] if value is None or isinstance(value, bool) else [as_text(value)]
