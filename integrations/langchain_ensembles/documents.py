"""A RAG chain's documents and prompt, as a `Pedal` takes them."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from langchain_core.documents import Document
from langchain_core.messages import BaseMessage, SystemMessage
from langchain_core.prompts import (
    ChatPromptTemplate,
    HumanMessagePromptTemplate,
    MessagesPlaceholder,
    PromptTemplate,
    SystemMessagePromptTemplate,
)
from langchain_core.tools.retriever import RetrieverInput

from ensembles.adapters.documents import literal, template_options, with_found
from ensembles.backends.langchain.messages import core_messages
from ensembles.errors import InvalidInputError
from ensembles.pedal.ensemble import Pedal
from ensembles.text.passages import passages_variable
from langchain_ensembles.few_shot import template_text
from langchain_ensembles.translate import as_text

HISTORY = ("chat_history", "history", "messages")
_SEARCHING = ("search", "retriev", "lookup", "look_up", "find")
_INNER = frozenset(["ls_retriever_name", "lc_internal_call"])


def core_variables(pedal: Pedal, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The passages stay apart, and any other documents become their text."""
    passages = passages_variable(variables, pedal.layout.wording.passages)
    return {name: value if name == passages else as_text(value) for name, value in variables.items()}


def turns_with_passages(messages: Sequence[BaseMessage], searches: Collection[str]) -> list[dict[str, Any]]:
    """A retriever tool's result brings the Documents of its artifact."""
    turns = []
    for turn, message in zip(core_messages(messages), messages, strict=True):
        artifact = getattr(message, "artifact", None)
        is_result = isinstance(artifact, list) and (artifact or not message.content)
        are_documents = is_result and all(isinstance(item, Document) for item in artifact or ())
        turns.append({**turn, "passages": artifact} if are_documents else turn)
    return with_found(turns, searches)


def is_search(tool: Any) -> bool:
    """Whether `create_retriever_tool` made it, or it has an artifact and is named as a search."""
    if getattr(tool, "args_schema", None) is RetrieverInput:
        return True
    return getattr(tool, "response_format", None) == "content_and_artifact" and tool.name.startswith(_SEARCHING)


def is_inner_call(config: Mapping[str, Any]) -> bool:
    """Whether a retriever or one of LangChain's middlewares asks, going by the metadata that they pass down."""
    inherited = getattr(config.get("callbacks"), "inheritable_metadata", {})
    return not _INNER.isdisjoint([*inherited, *(config.get("metadata") or ())])


def prompt_options(prompt: Any, system: str | None) -> dict[str, Any]:
    """A Pedal's options from a template."""
    if isinstance(prompt, PromptTemplate):
        prompt = ChatPromptTemplate([HumanMessagePromptTemplate(prompt=prompt)])
    if not isinstance(prompt, ChatPromptTemplate):
        return {"prompt": prompt, "system": system}
    messages = []
    for message in prompt.messages:
        if isinstance(message, SystemMessage):
            messages.append(("system", literal(message.text)))
        elif not (isinstance(message, MessagesPlaceholder) and message.variable_name in HISTORY):
            role = "system" if isinstance(message, SystemMessagePromptTemplate) else "user"
            messages.append((role, _template_of(message, prompt.partial_variables)))
    if "question" not in prompt.input_variables:
        messages = [(role, text.replace("{input}", "{question}")) for role, text in messages]
    return {name: value for name, value in template_options(messages, system).items() if value}


def _template_of(message: Any, partials: Mapping[str, Any]) -> str:
    is_known = isinstance(message, SystemMessagePromptTemplate | HumanMessagePromptTemplate)
    if not (is_known and isinstance(message.prompt, PromptTemplate)):
        raise InvalidInputError(
            f"prompt may hold system and human messages of text, and a placeholder named one of {HISTORY}; it has a "
            f"{type(message).__name__}. Pass worked examples as examples=."
        )
    own = {name: value for name, value in partials.items() if name in message.prompt.input_variables}
    return str(template_text(message.prompt.partial(**own)))
