"""The options of an ensemble and of a call, and their validation."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, ValidationInfo, field_validator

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
    BALLOT_DEFAULTS: ClassVar[dict[str, Any]] = {"top_k": 5, "threshold": 0.05}

    weights: list[Annotated[float, Field(ge=0)]] | None = None
    top_k: int | None = Field(default=None, ge=1)
    threshold: float | None = Field(default=None, ge=0, le=1)
    softmax_temperature: float = Field(default=1.0, gt=0)
    rule: RuleName = "prefix"
    drafts: bool = True
    max_running: int = Field(default=64, ge=1)
    max_queue: int = Field(default=1024, ge=1)
    on_member_error: OnMemberError = "raise"

    @property
    def ballot_limits(self) -> tuple[int, float]:
        """`top_k` and `threshold`, or their defaults. A lone member that samples is limited only by those set."""
        filled = self.filled()
        return filled["top_k"], filled["threshold"]

    def filled(self) -> dict[str, Any]:
        return {key: self.BALLOT_DEFAULTS.get(key) if value is None else value for key, value in vars(self).items()}

    def stored(self) -> dict[str, Any]:
        """For files and pickles. They spell out defaults, so a limit that was set to its default is listed too."""
        explicit = [key for key, default in self.BALLOT_DEFAULTS.items() if getattr(self, key) == default]
        return self.filled() | ({"explicit": explicit} if explicit else {})

    @classmethod
    def given(cls, stored: Mapping[str, Any]) -> dict[str, Any]:
        """The inverse of `stored`."""
        options = dict(stored)
        if not isinstance(explicit := options.pop("explicit", []), list):
            raise InvalidInputError(f'"explicit" is a list of options; got {explicit!r:.80}.')
        refuse_unknown(map(str, explicit), cls.BALLOT_DEFAULTS, '"explicit" option')
        unset = [key for key, default in cls.BALLOT_DEFAULTS.items() if options.get(key) == default]
        return {key: value for key, value in options.items() if key in explicit or key not in unset}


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
    FOR_THE_PROMPT: ClassVar = frozenset(
        {"raw", "tools", "tool_choice", "parallel_tool_calls", "json_schema", "schema_prompt", "continue_final_message"}
    )

    tools: list[dict[str, Any]] | None = None
    tool_choice: str = "auto"
    parallel_tool_calls: bool = True
    json_schema: dict[str, Any] | None = None
    continue_final_message: bool = False

    @field_validator("top_logprobs")
    @classmethod
    def _needs_logprobs(cls, count: int, info: ValidationInfo) -> int:
        if count and not info.data.get("logprobs"):
            raise ValueError("it needs logprobs=True")
        return count

    def changed(self) -> set[str]:
        return {name for name, field in type(self).model_fields.items() if getattr(self, name) != field.default}


CallKeywords = dict[str, Any]
"""`CallOptions` before they are checked."""
