"""What a fit learns from the rows alone: whether the answers are a closed set, and which embedder suits them."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Steps
from ensembles.backends.embedding import MULTILINGUAL, Embedder
from ensembles.backends.retriever import Retriever
from ensembles.deciding import answers
from ensembles.deciding.labelled import Labelled
from ensembles.deciding.panel import Panel
from ensembles.errors import InvalidInputError
from ensembles.fitting.split import Split, some
from ensembles.rows.files import Row, rows_of
from ensembles.rows.journal import Progress
from ensembles.scoring.labels import enum_of, label_set, set_enum_of
from ensembles.scoring.values import as_calls, as_text, canonical

SAMPLED = 500  # rows, for choosing the embedder
FOREIGN_WORDS = 0.3  # the share that English's tokenizer must break up; in English text it is about a twentieth


def read(source: Any, panel: Panel, progress: Progress | None = None, *, needs_answer: bool = True) -> list[Row]:
    """The rows of a file or a list, with whatever passages the Pedal's retriever finds for them."""
    options, fields = panel.options, panel.layout.wording.fields
    retrieves = options.retriever is not None
    rows = rows_of(
        source, fields, needs_answer=needs_answer, passages=options.passages, are_retrieved=retrieves, progress=progress
    )
    if retrieves:
        rows = Retriever(options.retriever).filled(rows, options.retrieves_into)
    _check_passages(rows)
    return rows


def check_answers(rows: Sequence[Row], schema: answers.Schema) -> None:
    for row in rows if schema else ():
        is_exempt = row.answer == "" or as_calls(row.answer)
        problem = None if is_exempt else answers.violation(schema, answers.written(row.answer, schema).value)
        if problem:
            raise InvalidInputError(f"{row}: the answer breaks the schema: {problem}")


def _check_passages(rows: Sequence[Row]) -> None:
    for row in rows:
        if row.has_passages != rows[0].has_passages:
            has, lacks = (row, rows[0]) if row.has_passages else (rows[0], row)
            raise InvalidInputError(f"{has} has a list of passages, and {lacks} has none. Give every row a list.")


def labels_of(
    rows: Sequence[Row], schema: answers.Schema, scorer: str, *, has_models: bool, public: Container[Any] | None = None
) -> list[Any]:
    """The schema's enum, or else the rows' answers if new ones have all but stopped appearing.

    An answer that is not `public` is no label, and counts as a new one each time.
    """
    total = len(rows)
    rows = [row for row in rows if public is None or row.answer in public]
    if scorer == "set":
        named = (label for row in rows for label in sorted(label_set(row.answer) or ()))
        return list(map(as_text, set_enum_of(schema) or ())) or list(dict.fromkeys(named))
    if any(as_calls(row.answer) for row in rows):
        if not has_models:
            raise InvalidInputError("The answers are tool calls, whose arguments only a model can write. Pass one.")
        return []
    if has_models and any(isinstance(row.answer, str) and row.solution != row.answer for row in rows):
        return []
    if len(enum := enum_of(schema) or ()) > 1:
        return list(enum)
    if has_models and any(row.has_passages for row in rows):  # other documents will hold other answers
        return []
    counts = Counter(canonical(row.answer) for row in rows)
    new = list(counts.values()).count(1) + total - len(rows)
    is_closed = 1 < len(counts) <= total / 3 and new <= total / 10
    if is_closed or not has_models:
        return list({canonical(row.answer): row.answer for row in reversed(rows)}.values())
    return []


def rare_labels(rows: Sequence[Row]) -> list[str]:
    """A note on the answers that only one row has, if there are any."""
    counts = Counter(as_text(row.answer) for row in rows)
    rare = sorted(label for label, count in counts.items() if count == 1)
    return [f"Seen only once, which is too little to learn from: {some(rare)}."] if rare else []


def fixed_exemplars(parts: Split, label_count: int, shots: int, seed: int) -> list[Row]:
    """The rows that are shown with every question: one for each label, or else `shots`, from different groups."""
    order = random.Random(seed).sample(range(len(parts.fitted)), len(parts.fitted))
    order = [index for index in order if parts.fitted[index].answer != ""]
    if 0 < label_count <= len(order) / 3:
        return list({canonical(parts.fitted[index].answer): parts.fitted[index] for index in order}.values())
    return list({parts.groups[index]: parts.fitted[index] for index in order}.values())[:shots]


def with_better_embedder(labelled: Labelled, parts: Split) -> Steps[Labelled]:
    """For rows that are not in English, the multilingual embedder, unless the English one finds better neighbours."""
    assert labelled.embedder
    queries = " ".join(labelled.query(question)[:1000] for question in labelled.questions[:SAMPLED])
    words = re.findall(r"\b[^\W\d_]+\b", queries)
    if not words:
        return labelled
    is_ascii = [word.isascii() for word in words]
    broken = [count > 1 or not plain for count, plain in zip(labelled.embedder.pieces(words), is_ascii, strict=True)]
    if sum(broken) <= FOREIGN_WORDS * len(words):
        return labelled
    rival = replace(labelled, embedder=Embedder(MULTILINGUAL))
    yield from labelled.embed()
    yield from rival.embed()
    count = len(parts.fitted)
    worse, better = sorted([labelled, rival], key=lambda one: _neighbours_right(one.first(count), parts))
    assert worse.embedder
    worse.embedder.close()
    return better


def _neighbours_right(labelled: Labelled, parts: Split) -> int:
    """How many rows have the answer that their neighbours support most."""
    assert labelled.vectors is not None
    right, members = 0, parts.members(len(labelled.rows))
    for index in range(min(SAMPLED, len(labelled.rows))):
        near = labelled.nearest(labelled.vectors[index], members[parts.groups[index]])
        support: dict[Hashable, float] = defaultdict(float)
        for row, weight in zip(near.rows, near.weights, strict=True):
            support[labelled.answer_texts[row]] += weight
        right += max(support, key=support.__getitem__, default=None) == labelled.answer_texts[index]
    return right
