"""Each framework's real wrapper of each provider, pointed at a stand-in and driven alike."""

import pytest
from langchain_core.messages import HumanMessage, ToolMessage
from llama_index.core.llms import ChatMessage
from llama_index.core.tools import FunctionTool

from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalLLM
from tests.support import providers

CLAUDE, GPT, GEMINI = {"model": "claude-haiku-4-5"}, {"model": "gpt-4.1"}, {"model": "gemini-2.5-flash"}
KEY = {"api_key": "key", "max_retries": 0}
# The API, the wrapper's package and class, and its arguments for an address.
WRAPPERS = {
    "ChatAnthropic": (
        providers.Anthropic,
        "langchain_anthropic.ChatAnthropic",
        lambda url: {**CLAUDE, **KEY, "base_url": url, "max_tokens": 64},
    ),
    "ChatOpenAI": (providers.OpenAIChat, "langchain_openai.ChatOpenAI", lambda url: {**GPT, **KEY, "base_url": url}),
    "ChatOpenAI-responses": (
        providers.OpenAIResponses,
        "langchain_openai.ChatOpenAI",
        lambda url: {**GPT, **KEY, "base_url": url, "use_responses_api": True},
    ),
    "ChatGoogleGenerativeAI": (
        providers.Gemini,
        "langchain_google_genai.ChatGoogleGenerativeAI",
        lambda url: {**GEMINI, **KEY, "base_url": url, "vertexai": False, "max_retries": 1},
    ),
    "ChatOllama": (
        providers.Ollama,
        "langchain_ollama.ChatOllama",
        lambda url: {"model": "qwen3", "base_url": url, "reasoning": True},
    ),
    "Anthropic": (
        providers.Anthropic,
        "llama_index.llms.anthropic.Anthropic",
        lambda url: {**CLAUDE, **KEY, "base_url": url},
    ),
    "OpenAI": (providers.OpenAIChat, "llama_index.llms.openai.OpenAI", lambda url: {**GPT, **KEY, "api_base": url}),
    "OpenAIResponses": (
        providers.OpenAIResponses,
        "llama_index.llms.openai.OpenAIResponses",
        lambda url: {**GPT, **KEY, "api_base": url, "store": True},  # without which it sends no reasoning back
    ),
    "GoogleGenAI": (
        providers.Gemini,
        "llama_index.llms.google_genai.GoogleGenAI",
        lambda url: {**GEMINI, **KEY, "http_options": {"base_url": url}, "max_tokens": 64, "context_window": 4096},
    ),
    "Ollama": (
        providers.Ollama,
        "llama_index.llms.ollama.Ollama",
        lambda url: {"model": "qwen3", "base_url": url, "context_window": 4096},
    ),
}


def weather(city: str) -> str:
    """The weather."""


class Voter:
    def __init__(self, name, provider):
        self.name, self.provider, self.is_langchain = name, provider, name.startswith("Chat")
        self.model = self.wrapper()

    def wrapper(self, **changes):
        _, path, arguments = WRAPPERS[self.name]
        package, _, kind = path.rpartition(".")
        return getattr(pytest.importorskip(package), kind)(**arguments(self.provider.url) | changes)

    def adapter(self, *others, **arguments):
        return (ChatPedal if self.is_langchain else PedalLLM)([self.model, *others], **arguments)

    def pedal(self, **arguments):
        return self.adapter(**arguments).pedal

    def backend(self, **changes):
        return (ChatPedal if self.is_langchain else PedalLLM)([self.wrapper(**changes)]).pedal.models[0]

    def reply(self, **options):
        adapter = self.adapter()
        return (adapter.invoke if self.is_langchain else adapter.complete)("Q", **options)

    def call_a_tool(self):
        """The history after one call and its result."""
        if self.is_langchain:
            message = self.adapter().bind_tools([weather]).invoke("Q")
            return [HumanMessage("Q"), message, ToolMessage("rain", tool_call_id=message.tool_calls[0]["id"])]
        adapter = self.adapter()
        response = adapter.chat_with_tools([FunctionTool.from_defaults(weather)], "Q")
        (call,) = adapter.get_tool_calls_from_response(response)
        result = ChatMessage("rain", role="tool", additional_kwargs={"tool_call_id": call.tool_id})
        return [ChatMessage("Q"), response.message, result]

    def go_on(self, history):
        if self.is_langchain:
            return self.adapter().bind_tools([weather]).invoke(history).text
        tools = [FunctionTool.from_defaults(weather)]
        return self.adapter().chat_with_tools(tools, chat_history=history).message.content


def only(*names):
    return pytest.mark.parametrize("voter", names, indirect=True)


def all_but(*names):
    return only(*(name for name in WRAPPERS if name not in names))
