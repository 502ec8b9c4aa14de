"""LangChain's sources of exemplars, as the core's options and lists of dicts.

A few-shot template is taken apart rather than formatted: it would format its exemplars twice and trip on braces.
"""

from dataclasses import dataclass, field
from typing import Any

from langchain_core.example_selectors import BaseExampleSelector
from langchain_core.prompts import (
    ChatPromptTemplate,
    FewShotChatMessagePromptTemplate,
    FewShotPromptTemplate,
    PromptTemplate,
)

from ensembles.errors import InvalidInputError


@dataclass
class FewShot:
    source: list[dict[str, Any]] | BaseExampleSelector
    options: dict[str, str] = field(default_factory=dict)
    variables: dict[str, Any] = field(default_factory=dict)
    question_key: str = "question"


def read_few_shot(examples: Any) -> FewShot:
    if isinstance(examples, BaseExampleSelector):
        return FewShot(examples)
    if isinstance(examples, list | tuple):
        return FewShot(list(examples))
    if isinstance(examples, FewShotPromptTemplate):
        return _from_text_template(examples)
    if isinstance(examples, FewShotChatMessagePromptTemplate):
        return _from_chat_template(examples)
    raise InvalidInputError(
        f"examples is a list of dicts, an example selector or a few-shot template; got {type(examples).__name__}."
    )


def template_text(template: Any) -> Any:
    """A `PromptTemplate` as the core's format string. Anything else is left for the core to judge."""
    if not isinstance(template, PromptTemplate | FewShotPromptTemplate):
        return template
    if template.template_format != "f-string":
        raise InvalidInputError(f"A Pedal reads f-string templates, and this one is {template.template_format}.")
    if isinstance(template, FewShotPromptTemplate):
        return template.example_separator.join(filter(None, [template.prefix, "{examples}", template.suffix]))
    text = template.template
    for name, value in template.partial_variables.items():
        literal = str(value() if callable(value) else value).replace("{", "{{").replace("}", "}}")
        text = text.replace(f"{{{name}}}", literal)
    return text


def _from_text_template(template: FewShotPromptTemplate) -> FewShot:
    names = [name for name in template.input_variables if name != "context"]
    key = next((name for name in ("question", "input") if name in names), names[0] if len(names) == 1 else "question")
    options = {
        "prompt": template_text(template).replace(f"{{{key}}}", "{question}"),
        "example_prompt": template_text(template.example_prompt),
        "example_separator": template.example_separator,
    }
    variables = {name: value() if callable(value) else value for name, value in template.partial_variables.items()}
    return FewShot(template.example_selector or template.examples or [], options, variables, key)


def _from_chat_template(template: FewShotChatMessagePromptTemplate) -> FewShot:
    turns = template.example_prompt.messages if isinstance(template.example_prompt, ChatPromptTemplate) else []
    texts = [template_text(getattr(turn, "prompt", None)) for turn in turns]
    if len(texts) != 2 or not all(isinstance(text, str) for text in texts):
        raise InvalidInputError("The template's example_prompt must be two text messages: a question and its answer.")
    options = {"example_prompt": f"Question: {texts[0]}\nAnswer: {texts[1]}"}
    key = template.input_variables[0] if len(template.input_variables) == 1 else "question"
    return FewShot(template.example_selector or template.examples or [], options, {}, key)
