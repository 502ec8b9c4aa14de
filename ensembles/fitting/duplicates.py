"""Grouping rows that tell of each other: near-duplicates, the steps of one conversation, questions on one passage."""

import calendar
import re
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from ensembles.rows.files import Row
from ensembles.rows.journal import Progress, tracked
from ensembles.scoring.values import as_text, canonical

SHORTEST_PASSAGE = 100  # characters; shorter shared cells are categories
FEWEST_SHARED = {0: 2, 1: 5, 2: 7}  # the words that two messages must have in common, if so many others differ
_DATES = {name.casefold() for name in (*calendar.month_name, *calendar.month_abbr, *calendar.day_name)}
OPENING = 8  # turns. Conversations that are copies of each other begin alike, so later steps need not be compared.
_TOKEN = re.compile(r"([.!?\n][^\S\n]*+)?(\w+(?:[@.:/-]\w+)*)")


def groups_of(rows: Sequence[Row], *, near_duplicates: bool = True, progress: Progress | None = None) -> list[int]:
    """A number for each row, the same for rows of one group, counting up in the order of the rows."""
    from scipy.cluster.hierarchy import DisjointSet

    groups, column = DisjointSet(range(len(rows))), passage_column(rows)
    first_with: dict[Hashable, int] = {}
    for index, row in enumerate(tracked(rows, "Finding duplicates", progress)):
        marks: list[Hashable] = [("asks", row.key)]
        if row.conversation:
            marks.append(("conversation", row.conversation))
        if column and row.columns.get(column):
            marks.append(("passage", canonical(row.columns[column])))
        if near_duplicates and not (row.conversation and len(row.before) + len(row.after) > OPENING):
            marks.extend(_outlines(row))
        for mark in marks:
            groups.merge(first_with.setdefault(mark, index), index)
    numbers: dict[int, int] = {}
    return [numbers.setdefault(groups[index], len(numbers)) for index in range(len(rows))]


def passage_column(rows: Sequence[Row]) -> str | None:
    """A long text that several rows share. One that most rows share is background, and cannot divide them."""
    for column in rows[0].columns if rows else ():
        texts = (as_text(row.columns.get(column, "")) for row in rows)
        counts = Counter(text for text in texts if len(text) >= SHORTEST_PASSAGE)
        if 1 < max(counts.values(), default=0) <= len(rows) / 4:
            return column
    return None


def _outlines(row: Row) -> Iterator[int]:
    """Hashes of the row's words less its ids, names and dates, and of those less any one word or two neighbours.

    The answer counts too, where it is not copied from the question: sums that differ in a number are no duplicates.
    """
    turns = [turn.get("content") or "" for turn in (*row.before, *row.after) if turn["role"] != "system"]
    text = "\n".join(map(as_text, [*turns, *row.variables.values()]))
    answer = frozenset(_all_words(as_text(row.answer)) - _all_words(text))
    hashes = [hash(word) for word in _plain_words(text)]
    whole = hash(answer) + sum(hashes)
    for dropped, fewest in FEWEST_SHARED.items():
        if len(hashes) - dropped >= fewest:
            yield from {whole - sum(hashes[at : at + dropped]) for at in range(len(hashes) - dropped + 1)}


def _all_words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text.casefold()))


def _plain_words(text: str) -> Iterator[str]:
    for place, (stop, word) in enumerate(_TOKEN.findall(text)):
        is_name = word.istitle() and place > 0 and not stop
        if not (is_name or re.search(r"[\d@]", word) or word.casefold() in _DATES):
            yield word.casefold()
