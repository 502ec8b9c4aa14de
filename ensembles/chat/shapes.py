"""The shapes that a reply may take: a thought, then text, a JSON value or tool calls."""

import json
from collections.abc import Mapping
from typing import Any

from ensembles.chat.grammar import Grammar, json_rule
from ensembles.chat.output import END_THINK, THINK
from ensembles.chat.tools import CLOSE, OPEN, Toolbox


def grammar_for(toolbox: Toolbox, schema: Mapping[str, Any] | None, *, can_think: bool) -> Grammar | None:
    """None if the reply is free text throughout."""
    if not toolbox.tools and schema is None:
        return None
    rules = ["ANY: /(?s:.*)/"]
    bodies = []
    if schema is not None:
        bodies.append("value")
        rules.append(f"value: {json_rule(schema, 'The schema')}")
    if toolbox.tools:
        more = f' ("\\n{OPEN}" call)*' if toolbox.parallel else ""
        rules.append(f"calls: call{more}")
        rules.append("call: " + " | ".join(f"call_{index}" for index in range(len(toolbox.tools))))
        bodies.append(f'"{OPEN}" calls')
    for index, tool in enumerate(toolbox.tools):
        head = f'\n{{"name": {json.dumps(tool["name"], ensure_ascii=False)}, "arguments": '
        arguments = json_rule({"type": "object", **tool["parameters"]}, f"The schema of tool {tool['name']!r}")
        rules.append(f'call_{index}: {json.dumps(head, ensure_ascii=False)} arguments_{index} "}}\\n{CLOSE}"')
        rules.append(f"arguments_{index}: {arguments}")

    thought = f'"{THINK}" ANY "{END_THINK}"'
    if schema is None and not toolbox.required:
        rules += [rf"thought[lazy]: /\s*/ {thought}", rf'TEXT: ANY & ~(/\s*/ "{THINK}" ANY)']
        rules.append(f'opening[lazy]: TEXT "{OPEN}"')
        start = "thought? (TEXT | opening calls)"
    else:
        rules.append(f"thought[lazy]: {thought}")
        start = (r"(thought /\n{1,2}/?)? " if can_think else "") + f"({' | '.join(bodies)})"
    return Grammar("\n".join([f"start: {start}", *rules]))
