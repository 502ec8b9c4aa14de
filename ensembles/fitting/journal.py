"""Every call that `fit` makes, saved as it is answered, so that a second run asks only what is new."""

import contextlib
import hashlib
import json
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from time import perf_counter
from typing import Any

from ensembles.backends.calls import Backend, Call, Completion, Results, is_lasting
from ensembles.backends.dispatch import dispatch
from ensembles.backends.embedding import Embedder
from ensembles.backends.entailment import Entailment
from ensembles.errors import ContextOverflowError, IncompleteOutputError, InvalidOutputError, InvalidToolCallError
from ensembles.reply import ToolCall, Usage
from ensembles.rows.journal import Line, open_journal

VERSION = 1
_UNKEPT = Embedder, Entailment
_LASTING: dict[str, type[Exception]] = {
    kind.__name__: kind for kind in (ContextOverflowError, IncompleteOutputError, InvalidOutputError)
} | {InvalidToolCallError.__name__: InvalidOutputError}


class Journal:
    def __init__(self, lines: list[Line], save: Callable[[Line], None]) -> None:
        self._lines = {line["call"]: line for line in lines if "error" not in line or error_of(line["error"])}
        self._save = save
        self._identities: dict[Backend, str] = {}
        self.seconds = 0.0
        """What all calls so far took when they were first made."""

    def ask(self, calls: list[Call], context: Any = None) -> Results:
        """Embeddings and entailments are cheap, and are not kept."""
        to_embed = [call for call in calls if isinstance(call.to, _UNKEPT)]
        embedded = iter(dispatch(to_embed, context) if to_embed else ())
        answered = iter(self._ask([call for call in calls if not isinstance(call.to, _UNKEPT)], context))
        return [next(embedded if isinstance(call.to, _UNKEPT) else answered) for call in calls]

    def _ask(self, calls: list[Call], context: Any) -> Results:
        keys = [_keys(call, self._identity(call.to)) for call in calls if call.to]
        new = {
            index: replace(call, continuations=tuple(t for t in call.continuations if own[t] not in self._lines))
            for index, (call, own) in enumerate(zip(calls, keys, strict=True))
            if not all(key in self._lines for key in own.values())
        }
        start = perf_counter()
        results = dict(zip(new, dispatch(list(new.values()), context) if new else [], strict=True))
        seconds = (perf_counter() - start) / max(1, sum(len(call.continuations) or 1 for call in new.values()))
        for index, result in results.items():
            if isinstance(result, Completion) or is_lasting(result):
                for place, text in enumerate(new[index].continuations or [None]):
                    line = {"call": keys[index][text], "seconds": seconds, **_line(result, place, text)}
                    self._lines[keys[index][text]] = line
                    self._save(line)
        failed = {index: result for index, result in results.items() if isinstance(result, Exception)}
        return [failed.get(index) or self._result(list(own.values())) for index, own in enumerate(keys)]

    def _identity(self, backend: Backend) -> str:
        """Backends that cannot be told apart otherwise are told apart by their order."""
        if backend not in self._identities:
            identity = backend.identity
            while not backend.is_local and identity in self._identities.values():
                identity += "'"
            self._identities[backend] = identity
        return self._identities[backend]

    def _result(self, keys: list[str]) -> Completion | Exception:
        lines = [self._lines[key] for key in keys]
        self.seconds += sum(line["seconds"] for line in lines)
        for line in lines:
            if error := error_of(line.get("error", "")):
                return error
        return replace(completion_of(lines[0]), numbers=[number for line in lines for number in line["numbers"]])


@contextlib.contextmanager
def journal_at(path: Path | None) -> Iterator[Journal]:
    def parse(call: str, seconds: float, **rest: Any) -> Line:
        return {"call": call, "seconds": seconds, **rest}

    with open_journal(path, VERSION, {"command": "fit"}, parse, private=True) as (lines, save):
        yield Journal(lines, save)


def completion_entry(completion: Completion) -> Line:
    entry = asdict(replace(completion, original=None, decision=None))
    del entry["decision"]
    return entry


def completion_of(entry: Mapping[str, Any]) -> Completion:
    calls = [ToolCall(**call) for call in entry["tool_calls"]]
    usage, logprobs = Usage(**entry["usage"]), tuple(entry.get("logprobs", ()))
    said = Completion(entry["text"], usage, entry["finish_reason"], calls, entry["value"], logprobs=logprobs)
    return replace(
        said, deferred=entry.get("deferred", False), model=entry.get("model"), provider=entry.get("provider")
    )


def error_entry(error: Exception) -> str:
    """Only its kind, since a provider's message may quote a key."""
    return next((name for name, kind in _LASTING.items() if isinstance(error, kind)), InvalidOutputError.__name__)


def error_of(entry: str) -> Exception | None:
    """None unless it is a model's own failure on the question. Any other might not happen again."""
    kind = _LASTING.get(entry.partition("(")[0])
    return kind("The model failed in this way when it was first asked.") if kind else None


def _keys(call: Call, identity: str) -> dict[str | None, str]:
    """One for each continuation, since they are scored in whatever company."""
    options = sorted(item for item in call.options.items() if item[0] != "timeout")
    asked = json.dumps([identity, call.prompt, call.stop, call.temperature or 0.0, call.seed, options], default=repr)
    return {text: hashlib.sha256(f"{asked}{text!r}".encode()).hexdigest()[:32] for text in call.continuations or [None]}


def _line(result: Completion | Exception, place: int, continuation: str | None) -> Line:
    if isinstance(result, Exception):
        return {"error": error_entry(result)}
    numbers = result.numbers if continuation is None else result.numbers[place : place + 1]
    return completion_entry(replace(result, numbers=list(numbers)))
