"""Every call that `fit` makes, saved as it is answered, so that a second run asks only what is new."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from ensembles.errors import IncompleteOutputError
from ensembles.pedal.backends import Local, dispatch
from ensembles.pedal.calls import Backend, Call, Completion, Results, is_lasting
from ensembles.pedal.fitting.embedding import Embedder
from ensembles.reply import ToolCall, Usage
from ensembles.rows.journal import Line, open_journal


class Journal:
    def __init__(self, lines: list[Line], save: Callable[[Line], None]) -> None:
        self._lines, self._save = {line["call"]: line for line in lines}, save
        self._identities: dict[Backend, str] = {}
        self.seconds = 0.0
        """What all calls so far took when they were first made."""

    def ask(self, calls: list[Call], context: Any = None) -> Results:
        if all(isinstance(call.to, Embedder) for call in calls):
            return dispatch(calls, context)
        keys = [_keys(call, self._identity(call.to)) for call in calls if call.to]
        new = {
            index: replace(call, continuations=tuple(t for t in call.continuations if own[t] not in self._lines))
            for index, (call, own) in enumerate(zip(calls, keys, strict=True))
            if not self._lines.keys() >= set(own.values())
        }
        start = perf_counter()
        results = dict(zip(new, dispatch(list(new.values()), context) if new else [], strict=True))
        seconds = (perf_counter() - start) / max(1, sum(len(call.continuations) or 1 for call in new.values()))
        for index, result in results.items():
            if isinstance(result, Completion) or is_lasting(result):
                for place, text in enumerate(new[index].continuations or [None]):
                    line = {"call": keys[index][text], "seconds": seconds, **_line(result, place)}
                    self._lines[keys[index][text]] = line
                    self._save(line)
        failed = {index: result for index, result in results.items() if isinstance(result, Exception)}
        return [failed.get(index) or self._result(list(own.values())) for index, own in enumerate(keys)]

    def _identity(self, backend: Backend) -> str:
        """Backends that describe themselves alike, as lambdas do, are told apart by their order."""
        if backend not in self._identities:
            identity = backend.identity
            while not isinstance(backend, Local) and identity in self._identities.values():
                identity += "'"
            self._identities[backend] = identity
        return self._identities[backend]

    def _result(self, keys: list[str]) -> Completion | Exception:
        lines = [self._lines[key] for key in keys]
        self.seconds += sum(line["seconds"] for line in lines)
        if error := next((line["error"] for line in lines if "error" in line), None):
            return IncompleteOutputError(error)
        first, numbers = lines[0], [number for line in lines for number in line["numbers"]]
        calls = [ToolCall(**call) for call in first["tool_calls"]]
        return Completion(
            first["text"], Usage(**first["usage"]), first["finish_reason"], calls, first["value"], None, numbers
        )


@contextlib.contextmanager
def journal_at(path: Path | None) -> Iterator[Journal]:
    def parse(call: str, seconds: float, **rest: Any) -> Line:
        return {"call": call, "seconds": seconds, **rest}

    with open_journal(path, {"command": "fit"}, parse) as (lines, save):
        yield Journal(lines, save)


def _keys(call: Call, identity: str) -> dict[str | None, str]:
    """One for each continuation, since they are scored in whatever company."""
    asked = json.dumps(
        [identity, call.prompt, call.stop, call.temperature, call.seed, sorted(call.options.items())], default=repr
    )
    return {text: hashlib.sha256(f"{asked}{text!r}".encode()).hexdigest()[:32] for text in call.continuations or [None]}


def _line(result: Completion | Exception, place: int) -> Line:
    if isinstance(result, Exception):
        return {"error": repr(result)}
    return asdict(replace(result, original=None, numbers=list(result.numbers[place : place + 1])))
