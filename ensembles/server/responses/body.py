"""A request to /v1/responses, as the chat request that it amounts to."""

from collections.abc import Sequence
from typing import Annotated, Any, ClassVar, Literal

from pydantic import BaseModel, BeforeValidator, Field

from ensembles.chat.messages import Prompt
from ensembles.members.base import Member
from ensembles.options import CallKeywords
from ensembles.server.bodies import Body, ChatBody
from ensembles.server.errors import ApiError, unsupported
from ensembles.server.responses.tools import AllowedTools, Function, Named, Namespace, Tools
from ensembles.server.shapes import Json

_STATELESS = "this server stores nothing. Set store to false, and send the whole conversation as input."
_REPEATED: Json = {  # with the value of each where a request has none
    "background": False,
    "frequency_penalty": 0.0,
    "instructions": None,
    "max_output_tokens": None,
    "max_tool_calls": None,
    "metadata": {},
    "parallel_tool_calls": True,
    "presence_penalty": 0.0,
    "previous_response_id": None,
    "prompt_cache_key": None,
    "safety_identifier": None,
    "service_tier": "default",
    "store": False,
    "temperature": 0.0,
    "tool_choice": "auto",
    "top_logprobs": 0,
    "top_p": 1.0,
    "truncation": "disabled",
}


class Message(BaseModel):
    type: Literal["message"]
    role: str
    content: str | list[Json]


class FunctionCall(Named):
    type: Literal["function_call"]
    call_id: str
    arguments: str


class FunctionOutput(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: str | list[Json]


class EarlierReasoning(BaseModel):
    """Members are not shown it again, here or in a chat."""

    type: Literal["reasoning"]


def _with_type(item: Any) -> Any:
    """Two kinds of item may come without one: a message, and a reference to a stored item."""
    match item:
        case {"type": "item_reference"}:
            raise unsupported("input", f"it refers to an earlier item, and {_STATELESS}")
        case dict() if not item.get("type"):
            is_reference = "id" in item and "role" not in item
            return _with_type(item | {"type": "item_reference" if is_reference else "message"})
    return item


def _as_items(given: Any) -> Any:
    return [{"role": "user", "content": given}] if isinstance(given, str) else given


Item = Annotated[
    Message | FunctionCall | FunctionOutput | EarlierReasoning, Field(discriminator="type"), BeforeValidator(_with_type)
]


class Text(BaseModel, extra="forbid"):
    format: Json | None = None
    verbosity: str | None = None


class Reasoning(BaseModel):
    effort: str | None = None


class ResponsesBody(Body):
    USUAL_MAX_TOKENS: ClassVar = ChatBody.USUAL_MAX_TOKENS
    WITHOUT_BEARING: ClassVar = Body.WITHOUT_BEARING | {
        "access_programs",
        "background_options",
        "client_metadata",
        "image",
        "max_tool_calls",  # counts only the calls to OpenAI's own tools
        "storage_routing",
    }
    REFUSED: ClassVar = Body.REFUSED | {
        "background": ([False], "this server stores nothing, so wait for the response or stream it."),
        "context_management": ([[]], "shorten the conversation before sending it."),
        "conversation": ([], _STATELESS),
        "previous_response_id": ([], _STATELESS),
        "prompt": ([], "this server stores no prompts. Send instructions and input."),
        "truncation": (["disabled"], "shorten the conversation before sending it."),
    }
    SPELLING: ClassVar = {"reasoning_effort": "reasoning.effort", "verbosity": "text.verbosity"}

    input: Annotated[list[Item], BeforeValidator(_as_items), Field(min_length=1)]
    instructions: str | None = None
    n: Literal[1] = 1
    max_output_tokens: int | None = Field(None, ge=1)
    tools: Tools = Field(default_factory=list)
    tool_choice: Function | AllowedTools | Literal["auto", "none", "required"] = "auto"
    parallel_tool_calls: bool | None = None
    text: Text = Text()
    reasoning: Reasoning = Reasoning()
    include: list[str] = Field(default_factory=list)
    top_logprobs: int | None = None
    metadata: dict[str, str] = Field(default_factory=dict)
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None

    def prompts(self, members: Sequence[Member]) -> Sequence[Prompt]:
        return self._as_chat().prompts(members)

    def options(self) -> CallKeywords:
        return super().options() | self._as_chat().options()

    def functions(self) -> dict[str, Function]:
        """By the names that the models know them by."""
        return {function.full_name: function for function in self._listed()}

    def repeated(self) -> Json:
        """What a response repeats of its request. The Open Responses specification requires every one of these."""
        given = self.model_dump(include=set(_REPEATED), exclude_none=True)
        text_format = self.text.format or {"type": "text"}
        if text_format.get("type") == "json_schema":
            text_format = {"name": "response", "description": None, "strict": True, **text_format}
        reasoning = {"effort": self.reasoning.effort, "summary": None}
        tools = [tool.model_dump(exclude={"namespace"}) for tool in self.tools]
        return _REPEATED | given | {"tools": tools, "text": {"format": text_format}, "reasoning": reasoning}

    def _others(self) -> Json:
        own = self.model_dump(include={"prompt_cache_key", "safety_identifier"})
        own |= {"reasoning_effort": self.reasoning.effort, "verbosity": self.text.verbosity}
        return super()._others() | {name: value for name, value in own.items() if value is not None}

    def _listed(self) -> list[Function]:
        return [one for tool in self.tools for one in (tool.functions() if isinstance(tool, Namespace) else [tool])]

    def _as_chat(self) -> ChatBody:
        wants_logprobs = "message.output_text.logprobs" in self.include or bool(self.top_logprobs)
        response_format = self.text.format
        if response_format and response_format.get("type") == "json_schema":
            response_format = {"type": "json_schema", "json_schema": response_format}
        fields = {
            "messages": self._turns(),
            "max_completion_tokens": self.max_output_tokens,
            "tools": [tool.for_chat() for tool in self._listed()],
            "tool_choice": self._choice_for_chat(),
            "parallel_tool_calls": self.parallel_tool_calls,
            "response_format": response_format,
            "logprobs": wants_logprobs or None,
            "top_logprobs": self.top_logprobs,
        }
        return ChatBody.model_validate(fields)

    def _choice_for_chat(self) -> Json | str | None:
        match self.tool_choice:
            case Function(full_name=name):
                return {"type": "function", "function": {"name": name}}
            case AllowedTools() as allowed:
                return allowed.for_chat()
            case mode:  # a Pedal's file may have a choice of its own, which a default must not replace
                return mode if "tool_choice" in self.model_fields_set else None

    def _turns(self) -> list[Json]:
        turns: list[Json] = [{"role": "system", "content": self.instructions}] if self.instructions else []
        for item in self.input:
            match item:
                case Message():
                    turns.append({"role": item.role, "content": _content(item.content)})
                case FunctionOutput():
                    turns.append({"role": "tool", "tool_call_id": item.call_id, "content": _content(item.output)})
                case FunctionCall():  # it belongs to the turn of the text and the calls just before it
                    if not turns or turns[-1]["role"] != "assistant":
                        turns.append({"role": "assistant", "content": None})
                    call = {"id": item.call_id, "function": {"name": item.full_name, "arguments": item.arguments}}
                    turns[-1].setdefault("tool_calls", []).append(call)
        if not turns:
            raise ApiError(400, "invalid_value", "The input holds no message.", "input")
        return turns


def _content(content: str | list[Json]) -> str | list[Json]:
    return content if isinstance(content, str) else list(map(_part, content))


def _part(part: Json) -> Json:
    match part:
        case {"type": "input_text" | "output_text"}:
            return {"type": "text", "text": part.get("text")}
        case {"type": "input_image", "image_url": str(url)}:
            return {"type": "image_url", "image_url": {"url": url, "detail": part.get("detail") or "auto"}}
        case {"type": "input_file", "file_data": str(data)}:
            return {"type": "file", "file": {"file_data": data, "filename": part.get("filename")}}
    return part
