"""The options of an ensemble and of a call, and their validation."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from ensembles.errors import InvalidInputError

RuleName = Literal["prefix", "byte_mean", "byte_product"]
OnMemberError = Literal["raise", "continue"]
Stops = Annotated[
    list[Annotated[str, Field(min_length=1)]] | None,
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


def refuse_unknown(given: Iterable[str], known: Collection[str], what: str = "option") -> None:
    for name in given:
        if name not in known:
            close = difflib.get_close_matches(str(name), known, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"Choose from: {', '.join(sorted(known))}."
            raise InvalidInputError(f"Unknown {what} {name!r}. {hint}")


class Options(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False, arbitrary_types_allowed=True)

    @classmethod
    def of(cls, values: Mapping[str, Any]) -> Self:
        refuse_unknown(values, cls.model_fields)
        try:
            return cls(**values)
        except ValidationError as error:
            first = error.errors()[0]
            raise InvalidInputError(f"Invalid {first['loc'][0]}: {first['msg']}, got {first['input']!r:.80}.") from None


class EnsembleOptions(Options):
    weights: list[Annotated[float, Field(ge=0)]] | None
    top_k: int = Field(ge=1)
    threshold: float = Field(ge=0, le=1)
    softmax_temperature: float = Field(gt=0)
    rule: RuleName
    drafts: bool
    max_running: int = Field(ge=1)
    max_queue: int = Field(ge=1)
    on_member_error: OnMemberError


class ReplyOptions(BaseModel):
    """The options of a call that a framework's wrapper can also hold as its defaults."""

    max_tokens: int = Field(default=256, ge=1)
    stop: Stops = None
    raw: bool = False
    temperature: float = Field(default=0.0, ge=0)
    top_p: float = Field(default=1.0, gt=0, le=1)
    min_p: float = Field(default=0.0, ge=0, le=1)
    repetition_penalty: float = Field(default=1.0, gt=0)
    presence_penalty: float = Field(default=0.0, ge=-2, le=2)
    frequency_penalty: float = Field(default=0.0, ge=-2, le=2)
    seed: int | None = None
    timeout: float | None = Field(default=None, gt=0)
    trace: bool = False
    logprobs: bool = False
    top_logprobs: int = Field(default=0, ge=0, le=20)
    schema_prompt: str | None = None


class CallOptions(Options, ReplyOptions):
    tools: list[dict[str, Any]] | None = None
    tool_choice: str = "auto"
    parallel_tool_calls: bool = True
    json_schema: dict[str, Any] | None = None
    continue_final_message: bool = False


CallKeywords = dict[str, Any]
"""`CallOptions` before they are checked."""
