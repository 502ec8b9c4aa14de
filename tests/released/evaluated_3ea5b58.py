"""Runs that release 3ea5b58 saved, of files whose cells it read as plain text."""

import json

from ensembles import PToco
from ensembles.evaluation import evaluate, load_task
from ensembles.members import FakeMember

CALL = {"type": "function", "function": {"name": "count", "arguments": '{"to": 3}'}}
CELLS = {
    "numbers": lambda n: {"answer": ["1,200", "4.50", "'7"][n % 3]},
    "calls": lambda n: {"answer": CALL},
    "passages": lambda n: {"context": ["One.", "Two."], "answer": "1200"},
    "turns": lambda n: {"question": [{"role": "user", "content": f"q{n}"}], "answer": "1200"},
}


class Named(FakeMember):
    identity = "the same in every run"


def run(kind, out, rows=7):
    """The results, and the prompts that the model was asked."""
    data = out.with_suffix(".json")
    data.write_text(json.dumps([{"question": f"q{n}", **CELLS[kind](n)} for n in range(rows)]))
    member = Named("1200", window=4096)
    return evaluate(PToco([member]), load_task(data=data), ["greedy"], out=out), member.prompts
