"""The tools, model and rows that `49bc4ea/shortlist.json` was fitted on. Like that file, they never change."""

import json
import re

from ensembles.members import FakeMember

SUBJECTS = ["weather", "time", "hotel", "flight", "train", "museum", "ferry"]
CITIES = ["Paris", "Oslo", "Bergen"]
FIELDS = {"city": {"type": "string", "description": "Where the hotel is."}, "seats": {"type": "integer"}}
PARAMETERS = {"type": "object", "properties": FIELDS, "required": ["city"]}
TOOLS = [{"name": f"get_{subject}", "description": f"The {subject}.", "parameters": PARAMETERS} for subject in SUBJECTS]


def embed(texts):
    return [[*(text.count(subject) for subject in SUBJECTS), 0 if ": The" in text else 1] for text in texts]


def _reply(prompt):
    """It calls the first tool that it is shown, and makes up what the request leaves out."""
    names, request = re.findall(r'"name": "(get_\w+)", "description"', prompt), prompt.rpartition("user:")[2]
    if not names or "</tool_response>" in request:
        return "In words."
    arguments = {"city": next((city for city in CITIES if city in request), "Rome")}
    arguments |= {"seats": 4} if "seats" in request else {}
    return {f"<tool_call>\n{json.dumps({'name': names[0], 'arguments': arguments})}\n</tool_call>": 0.9, "No.": 0.1}


def model():
    return FakeMember(_reply, tokens=["<tool_call>\n", '{"name": "get_', '", "arguments": {"city": "', "</tool_call>"])


def logged(n):
    subject, city = SUBJECTS[n % 7], CITIES[n % 3]
    ending = ["", "", " for 4 seats", " with seats", " at 9"][n % 5]
    turns = [{"role": "user", "content": f"{'Dear ' * (n // 7)}agent, the {subject} in {city}{ending}?"}]
    arguments = {"city": city} | ({"seats": 4} if "4" in ending else {"seats": 9} if "9" in ending else {})
    if n % 6:
        made = {
            "id": "1",
            "type": "function",
            "function": {"name": f"get_{subject}", "arguments": json.dumps(arguments)},
        }
        turns += [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "1", "content": "Ok."}]
    else:
        turns[0]["content"] = f"{'Dear ' * (n // 6)}agent, a poem?"
    return {"messages": [*turns, {"role": "assistant", "content": "In words."}]}
