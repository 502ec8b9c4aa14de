"""Replies that are wrong because of how they were asked or read, rather than because of what the model knows."""

from collections import Counter
from collections.abc import Mapping, Sequence

from ensembles.evaluation.journal import Record
from ensembles.evaluation.tasks import Task

MANY = 0.1  # of a method's replies: enough to put a comparison in doubt
ROWS_A_LABEL = 3  # with this many rows for each distinct answer, the answers are a closed set


class Faults:
    def __init__(self, task: Task, records: Mapping[str, Sequence[Record]], raw: bool) -> None:
        self._task, self._records, self._raw = task, records, raw
        rows = (*task.rows, *task.exemplars)
        labels = {task.scorer.read(row.answer) for row in rows} - {None} if task.scorer.name == "exact" else set()
        self._labels = labels if len(labels) * ROWS_A_LABEL <= len(rows) else set()
        self.counts = {method: Counter(filter(None, map(self.of, some))) for method, some in records.items()}

    def of(self, record: Record) -> str | None:
        answer = self._task.scorer.read(record.output)
        if record.correct or answer in self._labels:
            return None
        if record.finish_reason in ("length", "incomplete", "content_filter"):
            return "cut_off"
        if not (record.tool_calls or record.text.strip()):
            return "empty"
        return "unreadable" if answer is None or self._labels or record.finish_reason == "invalid" else None

    @property
    def warnings(self) -> list[str]:
        advice = {
            "empty": "Chat models often end a raw prompt at once: pass --chat, or your own --system or --prompt."
            if self._raw
            else "Check the prompt, and raise --shots to show what an answer looks like.",
            "cut_off": "Raise --max-tokens, or ask for a shorter answer with --system.",
            "unreadable": f"The {self._task.scorer.name} scorer found {'no label' if self._labels else 'no answer'} "
            "in them. Say how to answer with --system or --json-schema, or choose another --scorer.",
        }
        return [
            f"{fault.replace('_', '-').capitalize()} replies were scored as wrong: {methods}. {change}"
            for fault, change in advice.items()
            if (methods := self._methods_with(fault))
        ]

    @property
    def caveat(self) -> str:
        """To follow a verdict."""
        if all(counts.total() < MANY * len(self._records[method]) for method, counts in self.counts.items()):
            return ""
        return " Many replies were empty, cut off or unreadable, so mend that first: see the warnings."

    def _methods_with(self, fault: str) -> str:
        return ", ".join(
            f"{counts[fault]} of {len(self._records[method])} from {method}"
            for method, counts in self.counts.items()
            if counts[fault]
        )
