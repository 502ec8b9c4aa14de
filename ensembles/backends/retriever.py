"""Finding the passages for a question, with a function or with either framework's retriever."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from ensembles.backends.calls import Call, Completion, Steps, completed
from ensembles.backends.threads import Caller
from ensembles.errors import InvalidInputError
from ensembles.reply import Usage
from ensembles.rows.files import Row
from ensembles.text.passages import Passages, read_passages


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

    def passages(self, question: str) -> Steps[Passages]:
        (result,) = yield [Call(question, to=self)]
        return Passages(completed(result).value)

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
