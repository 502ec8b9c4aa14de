"""A RAG chain's documents and prompt, as a `Pedal` takes them."""

from collections.abc import Mapping, Sequence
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

from ensembles.backends.langchain.messages import core_messages
from ensembles.errors import InvalidInputError
from ensembles.pedal.ensemble import Pedal
from ensembles.rows.files import fields_of
from ensembles.text.passages import passages_variable
from langchain_ensembles.few_shot import template_text
from langchain_ensembles.translate import as_text

HISTORY = ("chat_history", "history", "messages")


def core_variables(pedal: Pedal, variables: Mapping[str, Any]) -> dict[str, Any]:
    """The passages stay apart, and any other documents become their text."""
    passages = passages_variable(variables, pedal.layout.wording.passages)
    return {name: value if name == passages else as_text(value) for name, value in variables.items()}


def turns_with_passages(pedal: Pedal, messages: Sequence[BaseMessage]) -> list[dict[str, Any]]:
    """A retriever tool's result since the last question brings the Documents of its artifact."""
    turns = core_messages(messages)
    for turn, message in zip(reversed(turns), reversed(messages), strict=True):
        if turn["role"] == "user" or pedal.layout.wording.passages is False:
            break
        artifact = getattr(message, "artifact", None)
        is_result = isinstance(artifact, list) and (artifact or not message.content)
        if is_result and all(isinstance(item, Document) for item in artifact or ()):
            turn["passages"] = artifact
    return turns


def prompt_options(prompt: Any, system: str | None) -> dict[str, Any]:
    """`system` and `prompt` from a template. A system message with variables opens the user's turn instead."""
    if isinstance(prompt, PromptTemplate):
        prompt = ChatPromptTemplate([HumanMessagePromptTemplate(prompt=prompt)])
    if not isinstance(prompt, ChatPromptTemplate):
        return {"prompt": prompt, "system": system}
    fixed, asked = [system] if system else [], []
    for message in prompt.messages:
        if isinstance(message, SystemMessage):
            fixed.append(str(message.text))
        elif not (isinstance(message, MessagesPlaceholder) and message.variable_name in HISTORY):
            text = _template_of(message, prompt.partial_variables)
            if isinstance(message, SystemMessagePromptTemplate) and not fields_of(text):
                fixed.append(text.format())
            else:
                asked.append(text)
    turn = "\n\n".join(asked)
    if "question" not in fields_of(turn):
        turn = turn.replace("{input}", "{question}")
    return {"prompt": turn or None, "system": "\n\n".join(fixed) or None}


def _template_of(message: Any, partials: Mapping[str, Any]) -> str:
    is_known = isinstance(message, SystemMessagePromptTemplate | HumanMessagePromptTemplate)
    if not (is_known and isinstance(message.prompt, PromptTemplate)):
        raise InvalidInputError(
            f"prompt may hold system and human messages of text, and a placeholder named one of {HISTORY}; it has a "
            f"{type(message).__name__}. Pass worked examples as examples=."
        )
    own = {name: value for name, value in partials.items() if name in message.prompt.input_variables}
    return str(template_text(message.prompt.partial(**own)))
