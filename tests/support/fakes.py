import threading
import time

from ensembles.engine.worker import WORKER
from ensembles.members import FakeMember


class GatedMember(FakeMember):
    """Records its passes, and holds them from number `free` on until `gate` is set."""

    def __init__(self, reply, free=0, **options):
        super().__init__(reply, **options)
        self.gate, self.held = threading.Event(), threading.Event()
        self.free = free
        self.passes, self.released = [], []

    def predict(self, queries, core_share=1.0):
        self.passes.append(len(queries))
        if len(self.passes) > self.free:
            self.held.set()
            assert self.gate.wait(30), "the gate was never opened"
        return super().predict(queries, core_share)

    def release(self, sequence):
        self.released.append(sequence)
        super().release(sequence)


def eventually(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def in_flight(ensemble):
    return sum(ticket.limits is ensemble.client.limits for ticket in WORKER.scheduler.admission.tickets())


def call_text(name, arguments="{}"):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


EXAMPLES = [{"question": f"What is {n} + {n}?", "answer": f"It is {2 * n}."} for n in range(11, 23)]


def by_exemplar_set(replies, judge="Response 1", **options):
    """A member that gives each exemplar set the next of `replies`. An exception is raised, a function judges."""
    seen = {}

    def reply(prompt):
        if "\nResponse 1:" in prompt:
            return judge(prompt) if callable(judge) else judge
        first = prompt[prompt.index("What is") :].partition("?")[0]
        answer = replies[seen.setdefault(first, len(seen))]
        if isinstance(answer, Exception):
            raise answer
        return answer

    return FakeMember(reply, **options)


def names(text):
    """A judge that picks the response with this text, wherever it stands."""
    return lambda prompt: next(line for line in prompt.splitlines() if line.endswith(f": {text}")).partition(":")[0]
