"""A dozen tools, an embedder that counts their words, and a model that calls whatever it is shown first."""

import json
import re

from tests.support.fakes import call_text

SUBJECTS = ["weather", "time", "hotel", "flight", "train", "museum", "parking", "taxi", "river", "market", "ferry"]
CITIES = ["Paris", "Oslo", "Bergen"]
CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOLS = [{"name": f"get_{subject}", "description": f"The {subject}.", "parameters": CITY} for subject in SUBJECTS]


def embed(texts):
    """Each subject is an axis. The last one keeps a text with no subject from being near to any."""
    return [[*(text.count(subject) for subject in SUBJECTS), 0 if ": The" in text else 1] for text in texts]


def shown(prompt):
    return re.findall(r'"name": "(get_\w+)", "description"', prompt)


def call(name, city):
    return call_text(name, json.dumps({"city": city}))


def user(text):
    return {"role": "user", "content": text}


def ran(name, city, result="Done."):
    made = {"id": name, "name": name, "arguments": {"city": city}}
    return [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": name, "content": result}]


def called(reply):
    return [(made.name, *made.arguments.values()) for made in reply.tool_calls]
