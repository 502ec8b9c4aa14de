"""The shapes that a reply may take: a thought, then text, a JSON value or tool calls."""

from collections.abc import Mapping
from dataclasses import dataclass

from ensembles.chat.arguments import literal
from ensembles.chat.calls import SHARED, CallFormat, terminal
from ensembles.chat.grammar import Grammar
from ensembles.chat.output import END_THINK, THINK, Calls
from ensembles.chat.schemas import Schema


@dataclass(frozen=True)
class Shape:
    schema: Schema | None
    tools: Mapping[str, Schema]
    required: bool
    parallel: bool
    format: CallFormat = SHARED
    may_think: bool = True
    """Whether a `<think>` at the start opens a thought."""
    thinks: bool = False
    """Whether a member is trained to think, and so may do it even before a JSON value or a forced call."""

    @property
    def strict(self) -> bool:
        """Whether free text is ruled out."""
        return self.schema is not None or self.required

    @property
    def calls(self) -> Calls:
        return "at_start" if self.strict else "anywhere"

    @property
    def triggers(self) -> list[str]:
        return self.format.triggers(self.tools)


def grammar_for(shape: Shape) -> Grammar | None:
    """None if the reply is free text throughout."""
    if not shape.tools and shape.schema is None:
        return None
    rules = [*(_strict_start(shape) if shape.strict else _free_start(shape)), "ANY: /(?s:.*)/"]
    if shape.schema:
        rules += shape.schema.definitions
    if shape.tools:
        rules += _calls(shape)
    tags = shape.format.tags
    return Grammar("\n".join(dict.fromkeys(rules)), tags.string[1].encode() if tags and tags.string else b"")


_THOUGHT = f'"{THINK}" ANY "{END_THINK}"'


def _strict_start(shape: Shape) -> list[str]:
    bodies = [shape.schema.rule] if shape.schema else []
    gap = "" if shape.format == SHARED else r"/[ \n]{1,2}/? "
    bodies += [f"{gap}{terminal(head)} arguments_{index} rest" for index, head in _heads(shape)]
    thought = r"(thought /\n{1,2}/?)? " if shape.thinks else ""
    return [f"start: {thought}({' | '.join(bodies)})", rf"thought[lazy]: /\n?/ {_THOUGHT}"]


def _free_start(shape: Shape) -> list[str]:
    bodies, triggers = ["TEXT"], shape.triggers
    for index, head in _heads(shape):
        trigger = shape.format.tag or head
        bodies.append(
            f"opening_{triggers.index(trigger)} {terminal(head.removeprefix(trigger))} arguments_{index} rest"
        )
    rules = [f"opening_{index}[lazy]: TEXT {literal(trigger)}" for index, trigger in enumerate(triggers)]
    if not shape.may_think:
        return [f"start: {' | '.join(bodies)}", "TEXT: ANY", *rules]
    rules += [rf"thought[lazy]: /\s*/ {_THOUGHT}", rf'TEXT: ANY & ~(/\s*/ "{THINK}" ANY)']
    return [f"start: thought? ({' | '.join(bodies)})", *rules]


def _heads(shape: Shape) -> list[tuple[int, str]]:
    return [(index, head) for index, name in enumerate(shape.tools) for head in shape.format.heads(name)]


def _calls(shape: Shape) -> list[str]:
    """Each tool's arguments, and the `rest` that follows the first call's."""
    format, rules, later = shape.format, [], []
    for index, (name, schema) in enumerate(shape.tools.items()):
        rule = f"arguments_{index}"
        rules += format.tags.rules(rule, schema) if format.tags else [f"{rule}: {schema.rule}"]
        rules += schema.definitions
        later.append(f"{terminal(format.later_head(name))} {rule}")
    more = f"({' | '.join(later)})*" if shape.parallel and format.between else '""'
    return [*rules, f"rest: {more} {terminal(format.end)}"]
