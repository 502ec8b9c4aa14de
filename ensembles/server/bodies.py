"""OpenAI's requests, field by field: each is honoured, accepted as having no bearing on the answer, or refused."""

from collections.abc import Collection, Sequence
from typing import Annotated, Any, ClassVar, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError
from pydantic_core import from_json

from ensembles.adapters.keywords import call_keywords
from ensembles.chat.messages import Prompt
from ensembles.errors import InvalidInputError
from ensembles.members.base import Member
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.options import CallKeywords, CallOptions, refuse_unknown
from ensembles.server.errors import ApiError, unsupported

MAX_N = 16
MAX_CHOICES = 128
MAX_STOPS = 64

_WITHOUT_BEARING = {
    "metadata",
    "prediction",
    "prompt_cache_key",
    "prompt_cache_options",
    "prompt_cache_retention",
    "safety_identifier",
    "service_tier",
    "store",
    "user",
}
Refusal = tuple[list[Any], str]
"""The values that need nothing done, and why no other can be honoured."""
_REFUSED: dict[str, Refusal] = {
    "audio": ([], "members write only text."),
    "best_of": ([1], "ask for n choices, and pick one."),
    "function_call": (["none", "auto"], "use tool_choice."),
    "functions": ([[]], "use tools."),
    "logit_bias": ([{}], "members have different tokens."),
    "modalities": ([["text"]], "members write only text."),
    "moderation": ([], "this server has no moderation model."),
    "reasoning_effort": (["none"], "whether a member thinks is set on the server, by its template_options."),
    "suffix": ([""], "members only continue a text."),
    "top_k": ([-1, 0], "it is an option of the vote, set on the server."),
    "verbosity": (["low", "medium"], "ask for a length in the prompt."),  # openai-agents sends "low" unasked
    "web_search_options": ([], "members cannot search."),
}

Stops = Annotated[
    list[Annotated[str, Field(max_length=1000)]],
    Field(max_length=MAX_STOPS),
    BeforeValidator(lambda stop: [stop] if isinstance(stop, str) else stop),
]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Body(BaseModel):
    """What every endpoint takes. The ranges of call options are checked by `CallOptions`."""

    model_config = ConfigDict(allow_inf_nan=False, extra="allow")
    AS_THEY_ARE: ClassVar = {
        "temperature",
        "top_p",
        "min_p",
        "seed",
        "presence_penalty",
        "frequency_penalty",
        "repetition_penalty",
        "max_tokens",
    }
    USUAL_MAX_TOKENS: ClassVar[int]
    WITHOUT_BEARING: ClassVar = _WITHOUT_BEARING
    REFUSED: ClassVar = _REFUSED
    SPELLING: ClassVar[dict[str, str]] = {}

    model: str | None = None
    n: int = Field(1, ge=1, le=MAX_N)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    stop: Stops = []
    max_tokens: int | None = None
    temperature: float | None = None
    top_p: float | None = None
    min_p: float | None = None
    seed: int | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    repetition_penalty: float | None = None
    variables: dict[str, Any] = {}
    """For a Pedal's prompt template."""

    @classmethod
    def read(cls, content: bytes) -> Self:
        try:
            fields = from_json(content, allow_inf_nan=False)
        except ValueError as error:
            raise ApiError(400, "invalid_json", f"The body is not valid JSON: {error}.") from None
        if not isinstance(fields, dict):
            raise ApiError(400, "invalid_json", "The body must be a JSON object.")
        fields = {name: value for name, value in fields.items() if value is not None}
        for name in sorted(fields.keys() - cls.model_fields.keys() - cls.WITHOUT_BEARING - cls.REFUSED.keys()):
            _refuse_unknown_field(name, list(cls.model_fields))
        try:
            body = cls.model_validate(fields)
            CallOptions.model_validate(body.options())
        except ValidationError as error:
            first = error.errors()[0]
            place = ".".join(map(str, first["loc"]))
            raise ApiError(400, "invalid_value", f"Invalid {place}: {first['msg']}.", str(first["loc"][0])) from None
        return body

    def prompts(self, members: Sequence[Member]) -> Sequence[Prompt]:
        raise NotImplementedError

    def passed_on(self, fields: Collection[str]) -> dict[str, Any]:
        """Those of `fields` that it has, for a provider. Any other that asks for something is refused."""
        others = self._others()
        for name in sorted((others.keys() & self.REFUSED.keys()) - {*fields}):
            idle, why = self.REFUSED[name]
            if others[name] not in idle:
                raise unsupported(self.SPELLING.get(name, name), why)
        return {name: value for name, value in others.items() if name in fields}

    def _others(self) -> dict[str, Any]:
        return self.model_extra or {}

    def options(self) -> CallKeywords:
        """Only those that were given, in the core's spelling."""
        options = self.model_dump(include=self.AS_THEY_ARE, exclude_none=True)
        if self.top_p == 0:  # leaves only the favourite
            options |= {"top_p": 1.0, "temperature": 0.0}
        return options | ({"stop": stops} if (stops := [stop for stop in self.stop if stop]) else {})


class Message(BaseModel, extra="allow"):
    role: str
    content: Any = None
    refusal: str | None = None
    audio: None = None
    function_call: None = None

    def turn(self) -> dict[str, Any]:
        """A refusal, from a conversation that began with another model, is text like any other."""
        turn = self.model_dump(exclude_unset=True, exclude={"refusal"})
        if isinstance(self.content, list):
            turn["content"] = list(map(_refusal_as_text, self.content))
        return turn | ({"content": self.refusal} if self.refusal and not self.content else {})


class Tool(BaseModel):
    type: Literal["function"] = "function"
    function: dict[str, Any]


class AllowedTools(BaseModel):
    mode: Literal["auto", "required"]
    tools: list[Tool]


class ToolChoice(BaseModel):
    type: Literal["function", "allowed_tools"]
    function: dict[str, str] = {}
    allowed_tools: AllowedTools | None = None


class ChatBody(Body):
    AS_THEY_ARE: ClassVar = Body.AS_THEY_ARE | {
        "logprobs",
        "top_logprobs",
        "parallel_tool_calls",
        "continue_final_message",
    }
    USUAL_MAX_TOKENS: ClassVar = 1024  # a request reserves cache for all that it may write

    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1)
    logprobs: bool | None = None
    top_logprobs: int | None = None
    tools: list[Tool] = []
    tool_choice: ToolChoice | str | None = None
    parallel_tool_calls: bool | None = None
    response_format: dict[str, Any] | None = None
    continue_final_message: bool | None = None

    def prompts(self, members: Sequence[Member]) -> Sequence[Prompt]:
        return [[message.turn() for message in self.messages]]

    def options(self) -> CallKeywords:
        tools, choice = self.tools, self.tool_choice
        if isinstance(choice, ToolChoice) and choice.allowed_tools:
            names = [str(tool.function.get("name")) for tool in choice.allowed_tools.tools]
            refuse_unknown(names, [str(tool.function.get("name")) for tool in tools], "tool in tool_choice:")
            tools, choice = [tool for tool in tools if tool.function.get("name") in names], choice.allowed_tools.mode
        given = {
            "max_tokens": self.max_completion_tokens,
            "tools": [tool.model_dump() for tool in tools] or None,
            "tool_choice": choice.model_dump() if isinstance(choice, ToolChoice) else choice,
            "response_format": self.response_format,
        }
        options = super().options() | call_keywords(given)
        match self.response_format:
            case {"type": "json_schema", "json_schema": {"description": str(description), "schema": dict(schema)}}:
                options["json_schema"] = {"description": description, **schema}
        return options


class CompletionBody(Body):
    USUAL_MAX_TOKENS: ClassVar = 16

    prompt: str | list[str] | list[int] | list[list[int]] = Field(union_mode="left_to_right")
    echo: bool = False
    logprobs: Annotated[int | None, BeforeValidator(lambda n: None if n is False else n)] = Field(None, ge=0, le=20)

    def prompts(self, members: Sequence[Member]) -> Sequence[Prompt]:
        given: Any = self.prompt
        listed = [given] if not given or isinstance(given, str) or isinstance(given[0], int) else given
        if len(listed) * self.n > MAX_CHOICES:
            raise ApiError(400, "invalid_value", f"The prompts times n must be at most {MAX_CHOICES}.", "prompt")
        if not members and not isinstance(listed[0], str):
            raise unsupported("prompt", "this server has no tokenizer, so send text.")
        return [one if isinstance(one, str) else _spelled(one, members[0].vocabulary) for one in listed]

    def options(self) -> CallKeywords:
        if self.logprobs is None:
            return super().options()
        if self.echo:
            raise unsupported("echo", "a vote gives logprobs only for what it writes, not for the prompt.")
        return super().options() | {"logprobs": True, "top_logprobs": self.logprobs}


def _refuse_unknown_field(name: str, known: list[str]) -> None:
    try:
        refuse_unknown([name[:80]], known, "field")
    except InvalidInputError as error:
        raise ApiError(400, "unknown_parameter", str(error), name[:80]) from None


def _refusal_as_text(part: Any) -> Any:
    return part.get("refusal") if isinstance(part, dict) and part.get("type") == "refusal" else part


def _spelled(tokens: list[int], vocabulary: Vocabulary) -> str:
    """The first member's tokens as text for all members, less what its tokenizer puts before any text."""
    if not all(0 <= token < vocabulary.size for token in tokens):
        raise ApiError(400, "invalid_value", "The prompt's ids must be tokens of the first member.", "prompt")
    if tokens[: len(start := vocabulary.encode_prompt("", add_start=True))] == start:
        tokens = tokens[len(start) :]
    text = b"".join(vocabulary.piece(token) or vocabulary.control.get(token, "").encode() for token in tokens)
    space = vocabulary.spell(vocabulary.encode_prompt("a", add_start=False)).removesuffix(b"a")
    return text.removeprefix(space).decode(errors="replace")
