"""A Pedal's arguments, other than its models and examples, and their validation."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field
from pydantic_core import to_jsonable_python

from ensembles.backends.prices import Price
from ensembles.deciding.answers import fields_read
from ensembles.errors import InvalidInputError
from ensembles.options import Options, refuse_unknown
from ensembles.rows.files import fields_of
from ensembles.text.passages import CONTEXT

ASKED_OF_MODELS = ("json_schema", "tools", "tool_choice", "max_tokens", "parallel_tool_calls", "timeout")
_ADDED_LATER = ("system_part", "timeout", "checker", "prices")


class PedalOptions(Options):
    system: str | None = None
    prompt: str | None = None
    system_part: str | None = None
    """The first paragraphs of `prompt`, if they are to be a system message."""
    layout: Literal["turns", "text"] = "turns"
    example_prompt: str | None = None
    example_separator: str = "\n\n"

    json_schema: dict[str, Any] | None = None
    tools: list[dict[str, Any]] | None = None
    tool_choice: str | None = None
    parallel_tool_calls: bool | None = None
    shortlist: bool | None = None
    tool_embedder: str | Callable[[list[str]], Any] | None = None
    max_tokens: int | None = Field(None, ge=1)
    stop: list[str] | None = None
    timeout: float | None = Field(None, gt=0)
    max_attempts: int = Field(3, ge=1)

    passages: str | Literal[False] | None = None
    retriever: Any = None
    reranker: str | Callable[[str, list[str]], Any] | Literal[False] | None = None
    checker: Any = None

    method: Literal["pedal", "greedy", "usc", "ude"] = "pedal"
    n_prompts: int = Field(3, ge=1)
    n_shots: int = Field(3, ge=1)
    seed: int = 0
    temperature: float | None = Field(None, gt=0)
    extract_answer: Callable[[str], Hashable] | str | Annotated[list[str], Field(min_length=1)] | None = None
    early_stop: bool = False
    rotate_judge: bool = False
    selection_prompt: str | None = None

    min_confidence: float | None = Field(None, ge=0, le=1)
    min_accuracy: float | None = Field(None, gt=0, lt=1)
    decline_with: Annotated[Any, BeforeValidator(to_jsonable_python)] = None
    prices: dict[str, Price] | None = None
    learn: Any = None
    """A folder's name or a `Learning`."""

    def __repr_args__(self) -> list[tuple[str | None, Any]]:
        """Saved answers are keyed by this text, so an option that a release adds shows only where it is set."""
        return [
            (name, value) for name, value in super().__repr_args__() if name not in _ADDED_LATER or value is not None
        ]

    @property
    def for_models(self) -> dict[str, Any]:
        """The options of every call."""
        return {name: getattr(self, name) for name in ASKED_OF_MODELS if getattr(self, name) is not None}

    @property
    def retrieves_into(self) -> str:
        """The variable that the retriever fills."""
        return self.passages or CONTEXT

    @property
    def extractor(self) -> Callable[[Any], Hashable] | None:
        """`extract_answer` as a function."""
        given = self.extract_answer
        return given if given is None or callable(given) else partial(fields_read, self._counted_fields)

    @property
    def _counted_fields(self) -> list[str]:
        given = self.extract_answer
        return [given] if isinstance(given, str) else given if isinstance(given, list) else []

    def check(self, *, escalates: bool) -> None:
        """Refuse options that would have no effect together."""
        if self.early_stop and self.extract_answer is None:
            raise InvalidInputError("early_stop counts votes, so it needs extract_answer.")
        if fields := (self.json_schema or {}).get("properties"):
            refuse_unknown(
                (name.partition(".")[0] for name in self._counted_fields if name not in fields), fields, "field"
            )
        if self.temperature is not None and self.method != "usc":
            raise InvalidInputError(f'Only method="usc" samples; {self.method!r} would ignore temperature.')
        if self.layout == "turns" and (self.example_prompt or self.example_separator != "\n\n"):
            raise InvalidInputError('example_prompt and example_separator belong to layout="text".')
        self._check_passages()
        if self.min_confidence is not None and self.min_accuracy is not None:
            raise InvalidInputError("min_accuracy chooses the threshold itself. Set it or min_confidence to None.")
        if self.tool_embedder is not None and self.shortlist is False:
            raise InvalidInputError("tool_embedder ranks tools for a shortlist, so shortlist=False would ignore it.")
        if self.learn and not (escalates and self.min_accuracy):
            raise InvalidInputError("learn needs escalate_to, to learn from, and min_accuracy, to promise. Pass both.")
        if self.learn and self.layout != "turns":
            raise InvalidInputError('learn shows exemplars as turns, so it does not take layout="text".')
        if (
            self.decline_with is not None
            and not escalates
            and self.min_confidence is None
            and self.min_accuracy is None
        ):
            raise InvalidInputError(
                "decline_with takes the questions below min_confidence or min_accuracy. Set that too."
            )

    def _check_passages(self) -> None:
        given = [name for name in ("passages", "retriever", "reranker") if getattr(self, name) not in (None, False)]
        if given and (self.layout == "text" or self.passages is False):
            rival = "passages=False" if self.passages is False else "the paper's one text prompt"
            raise InvalidInputError(f"{given[0]} is for a vote on passages, so it has no effect with {rival}.")
        if self.system_part and (self.layout == "text" or not str(self.prompt).startswith(f"{self.system_part}\n\n")):
            raise InvalidInputError("system_part must be the start of a chat prompt, up to a blank line.")
        is_needed = self.passages or self.retriever is not None
        if is_needed and self.prompt is not None and self.retrieves_into not in fields_of(self.prompt):
            raise InvalidInputError(f"prompt must contain {{{self.retrieves_into}}}, where the passages go.")
