"""What LlamaIndex's own parts mean by a call: an engine's template, and an inner question."""

import traceback
from typing import Any

from llama_index.core.llms import LLM
from llama_index.core.prompts import BasePromptTemplate

from ensembles.adapters.documents import literal, template_options
from ensembles.errors import InvalidInputError

_ANSWERING = {"response_synthesizers", "query_engine", "base_query_engine", "agent"}
_PREPARING = {
    *("_condense_question", "_acondense_question", "memory", "selectors", "question_gen", "evaluation"),
    *("base_retriever", "retrievers", "indices", "postprocessor", "extractors", "node_parser"),
}


def prompt_options(template: BasePromptTemplate, llm: LLM, system: str | None, context: str) -> dict[str, Any]:
    """The template as `llm` would get it, with a Pedal's variables in place of LlamaIndex's."""
    if template.function_mappings:
        raise InvalidInputError("text_qa_template is read once, so it cannot have function_mappings.")
    names = {"context_str": context, "query_str": "question"}
    messages = []
    for message in template.format_messages(llm=llm, **{theirs: f"\0{ours}\0" for theirs, ours in names.items()}):
        if message.role not in ("system", "user"):
            raise InvalidInputError("text_qa_template may hold system and user messages. Pass others as examples=.")
        text = literal(message.content or "")
        for name in names.values():
            text = text.replace(f"\0{name}\0", f"{{{name}}}")
        messages.append((message.role.value, text))
    return template_options(messages, system)


def is_inner_question() -> bool:
    """Whether LlamaIndex is asking for its own use, as when it rewrites a follow-up.

    It passes no sign of that, and an app may reword any of its prompts, so the nearest caller's name decides.
    """
    for frame, _ in traceback.walk_stack(None):
        module = frame.f_globals.get("__name__", "")
        parts = {*module.split("."), frame.f_code.co_name} if module.startswith("llama_index.core.") else set()
        if parts & (_ANSWERING | _PREPARING):
            return not parts & _ANSWERING
    return False
