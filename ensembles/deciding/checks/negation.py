"""A classifier finds rows by their subject, so "do not switch it off" lands among requests to switch it off."""

import functools
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ensembles.backends.calls import Completion, Steps
from ensembles.deciding.finding import Finding
from ensembles.deciding.labelled import NEIGHBOURHOOD
from ensembles.deciding.poll import WHOLE, Poll
from ensembles.scoring.labels import label_set
from ensembles.text.language import FUNCTION_WORDS, NEGATIONS
from ensembles.text.words import tokens

FEWEST_ROWS = 3  # that use a word, for it to be what they ask for
RARELY = 0.1
STEM = 6  # letters
LONGEST = 1000  # characters that are read
_NEGATIONS = frozenset().union(*NEGATIONS.values()) - {"t", "false"}
_SKIPPED = frozenset().union(*FUNCTION_WORDS.values()) - {"on"}
_REPORTS = frozenset(["has", "have", "had"])
_NOT = re.compile(r"n['\u2019]t\b|(?:(?<=\b(?:do|ca|wo|is))|(?<=\b(?:did|has|was|are))|(?<=\b(?:does|have)))nt\b")
_CLAUSE = re.compile(r"[.,;:!?\n\uff0c\u3002]|\b(?:but|because|so|and|just|instead|what|why|how|where)\b")


class _Said(NamedTuple):
    affirmed: frozenset[str]
    negated: frozenset[str]


def against_rows(poll: Poll, reply: Completion) -> Steps[Finding | None]:
    """A veto on a label whose rows ask for what the question negates."""
    yield from ()
    panel, labelled = poll.panel, poll.panel.labelled
    if not labelled.labels:
        return None
    members, own, others = label_set(reply.text) if panel.scorer == "set" else None, list[str](), list[str]()
    rest = (index for index in range(len(labelled.rows)) if index not in poll.near.hidden)
    for index in poll.near.rows or itertools.islice(rest, 10 * NEIGHBOURHOOD):
        row, known = labelled.rows[index], (WHOLE, labelled.answer_texts[index])
        if known not in panel.row_keys:
            panel.row_keys[known] = poll.key(panel.written(row.answer))
        is_own = members & (label_set(row.answer) or set()) if members else panel.row_keys[known] == poll.key(reply)
        (own if is_own else others).append(row.question[:LONGEST])
    is_turned = _is_turned_round(poll.question.query[:LONGEST], own, others)
    return Finding(cap=0.0, is_veto=True) if is_turned else None


def _is_turned_round(question: str, own: Sequence[str], others: Sequence[str]) -> bool:
    """Whether most of the words that tie the question to its `own` rows are negated on one side only."""
    asked, rows, rest = _read(question), list(map(_read, own)), list(map(_read, others))
    affirmed, negated = (Counter(word for row in rows for word in row[side]) for side in (0, 1))
    elsewhere = Counter(word for row in rest for word in row.affirmed | row.negated)
    turned = kept = 0.0
    for said, same, opposite in ((asked.negated, negated, affirmed), (asked.affirmed, affirmed, negated)):
        for word in said:
            count = same[word] + opposite[word]
            if count >= FEWEST_ROWS and (lead := count / len(rows) - elsewhere[word] / max(1, len(rest))) > 0:
                if same[word] <= RARELY * count:
                    turned += lead
                else:
                    kept += lead
    return turned > kept


@functools.lru_cache(maxsize=4096)
def _read(text: str) -> _Said:
    """An English negation reaches to the end of its clause. In other languages it may follow the verb.

    One that only reports what failed to happen, as in "has not brought my order", leaves its object alone.
    """
    affirmed, negated = set[str](), set[str]()
    for clause in _CLAUSE.split(_NOT.sub(" not", text.casefold())):
        said = tokens(clause)
        start = next((place for place, word in enumerate(said) if word in _NEGATIONS), len(said))
        if start < len(said) and said[start] not in NEGATIONS["en"]:
            start = 0
        elif not _REPORTS.isdisjoint(said[max(0, start - 2) : start]) and "to" not in said[start:]:
            verb = next((at for at in range(start + 1, len(said)) if said[at] not in _SKIPPED), start)
            said = said[: verb + 1]
        for place, word in enumerate(said):
            if word not in _SKIPPED and word not in _NEGATIONS:
                (affirmed if place < start else negated).add(word[:STEM])
    return _Said(frozenset(affirmed - negated), frozenset(negated))
