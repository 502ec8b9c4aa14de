"""Finding the passages for a question, with a function or with either framework's retriever."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Call, Completion, Messages, Steps, completed
from ensembles.backends.threads import Caller
from ensembles.chat.messages import read_messages
from ensembles.errors import InvalidInputError
from ensembles.reply import Usage
from ensembles.rows.files import Row
from ensembles.text.passages import Passages, read_passages

EARLIER_TURNS = 4
LONGEST_TURN = 200  # characters; an embedder reads only so far, and the question comes last


class Retriever(Caller):
    """A call's prompt is the question, and its result's `value` the passages."""

    def __init__(self, source: Any) -> None:
        self.source = source
        self.name = getattr(source, "__name__", type(source).__name__)
        # LlamaIndex's retrievers retrieve, and LangChain's are invoked.
        search = getattr(source, "retrieve", None) or getattr(source, "invoke", source)
        if not callable(search):
            raise InvalidInputError(
                f"retriever is a function of the question, or LangChain's or LlamaIndex's retriever; got {self.name}."
            )
        super().__init__(search, self.name)

    def passages(self, question: str, before: Messages) -> Steps[Passages]:
        """A later turn may be a follow-up or a new subject, so it is searched both with the turns before and alone."""
        earlier = _earlier_turns(before)
        queries = ["\n".join([*earlier, question]), question] if earlier else [question]
        results = yield [Call(query, to=self) for query in queries]
        if not earlier:
            return Passages(completed(results[0]).value)
        ranks = itertools.zip_longest(*(completed(result).value for result in results))
        return Passages({passage.text: passage for rank in ranks for passage in rank if passage}.values())

    def filled(self, rows: Sequence[Row], name: str) -> list[Row]:
        """The rows with passages in the column `name`. Those that bring their own keep them."""
        results = iter(self.ask([Call(row.question) for row in rows if name not in row.columns], None))

        def fill(row: Row) -> Row:
            texts = [passage.text for passage in completed(next(results)).value]
            return replace(row, columns={**row.columns, name: texts})

        return [row if name in row.columns else fill(row) for row in rows]

    async def answer(self, call: Call) -> Completion:
        found = await self.result_of(call.prompt)
        return Completion("", Usage(), value=read_passages(found, f"The result of the retriever {self.name}"))


def _earlier_turns(before: Messages) -> list[str]:
    """How the user's and the assistant's last turns began."""
    said = [turn for turn in before if turn.get("role") in ("user", "assistant")]
    texts = [message.content for message in read_messages(said, may_be_empty=True)] if said else []
    return [text[:LONGEST_TURN] for text in texts if text][-EARLIER_TURNS:]
