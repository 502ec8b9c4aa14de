"""What both chat models have in common: tools, structured output and the profile."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from langchain_core.language_models import BaseChatModel, LangSmithParams, LanguageModelInput, ModelProfile
from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable

from langchain_ensembles.base import LangChainFields
from langchain_ensembles.errors import langchain_errors
from langchain_ensembles.structured import Method, structured
from langchain_ensembles.translate import PROVIDER, core_tool


class EnsembleChatModel(LangChainFields, BaseChatModel):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        if options.get("profile") is None:
            self.__pydantic_fields_set__.discard("profile")
        self._forget_profile()

    @abstractmethod
    def _window(self) -> int | None: ...

    def _abilities(self) -> ModelProfile:
        return {}

    def _rewrap(self, changes: dict[str, Any]) -> None:
        super()._rewrap(changes)
        self._forget_profile()

    def _forget_profile(self) -> None:
        """The window takes a download or a connection, so it waits until asked for."""
        if "profile" not in self.model_fields_set:
            self.__dict__.pop("profile", None)

    def __getattr__(self, name: str) -> Any:
        if name != "profile":
            return super().__getattr__(name)  # type: ignore[misc]
        with langchain_errors():
            window = self._window()
        profile = {
            **self._resolve_model_profile(),
            **self._abilities(),
            **({"max_input_tokens": window} if window else {}),
        }
        return self.__dict__.setdefault("profile", profile)

    def _resolve_model_profile(self) -> ModelProfile:
        return {
            "text_inputs": True,
            "text_outputs": True,
            "image_inputs": False,
            "audio_inputs": False,
            "tool_calling": True,
            "tool_choice": True,
            "structured_output": True,
            "temperature": True,
        }

    def _get_ls_params(self, stop: list[str] | None = None, **kwargs: Any) -> LangSmithParams:
        return {**super()._get_ls_params(stop or getattr(self, "stop", None), **kwargs), "ls_provider": PROVIDER}

    @langchain_errors()
    def bind_tools(
        self, tools: Sequence[Any], *, tool_choice: Any = None, **kwargs: Any
    ) -> Runnable[LanguageModelInput, AIMessage]:
        converted = [core_tool(tool) for tool in tools]
        # LangChain expects a repeated name to bind; the call refuses it.
        distinct = list({tool.get("function", tool).get("name", id(tool)): tool for tool in converted}.values())
        self._check_call({**kwargs, "tools": distinct, "tool_choice": tool_choice, "ls_structured_output_format": None})
        return self.bind(tools=converted, tool_choice=tool_choice, **kwargs)

    @langchain_errors()
    def with_structured_output(
        self,
        schema: Any = None,
        *,
        method: Method | None = None,
        include_raw: bool = False,
        stream_partial: bool = False,
        **kwargs: Any,
    ) -> Runnable[LanguageModelInput, Any]:
        """Every method enforces `schema`. Only "json_mode" can do without one. A hosted voter's default is its own.

        With `stream_partial`, a stream yields the unfinished object as plain values before the validated whole.
        """
        return structured(self, schema, method, include_raw, stream_partial, kwargs)
