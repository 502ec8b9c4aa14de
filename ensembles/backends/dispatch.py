"""Sending each call to its own backend."""

import asyncio
import contextvars
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from ensembles.backends.calls import Backend, Call, Completion, Results

T = TypeVar("T")


def dispatch(calls: list[Call], context: Any = None) -> Results:
    """Every backend works on its calls at the same time as the others."""
    groups = _groups(calls)
    if len(groups) == 1:
        return groups[0][0].ask(calls, context)
    answered = in_threads(lambda group: group[0].ask([calls[i] for i in group[1]], context), groups, len(groups))
    return _in_order(groups, answered)


async def adispatch(calls: list[Call], context: Any = None) -> Results:
    groups = _groups(calls)
    asked = (backend.aask([calls[i] for i in places], context) for backend, places in groups)
    return _in_order(groups, await asyncio.gather(*asked))


def _groups(calls: list[Call]) -> list[tuple[Backend, list[int]]]:
    groups: dict[tuple[int, bool], tuple[Backend, list[int]]] = {}
    for place, call in enumerate(calls):
        assert call.to
        groups.setdefault((id(call.to), call.judge), (call.to, []))[1].append(place)
    return list(groups.values())


def _in_order(groups: list[tuple[Backend, list[int]]], answered: Sequence[Results | Exception]) -> Results:
    results: dict[int, Completion | Exception] = {}
    for (_, places), some in zip(groups, answered, strict=True):
        results |= dict.fromkeys(places, some) if isinstance(some, Exception) else dict(zip(places, some, strict=True))
    return [results[place] for place in sorted(results)]


def in_threads(work: Callable[[Any], T], items: Sequence[Any], most: int) -> list[T | Exception]:
    def attempt(item: Any) -> T | Exception:
        try:
            return work(item)
        except Exception as error:
            return error

    pool = ThreadPoolExecutor(most)
    try:
        futures = [pool.submit(contextvars.copy_context().run, attempt, item) for item in items]
        return [future.result() for future in futures]
    finally:
        pool.shutdown(wait=False, cancel_futures=True)  # Ctrl-C does not wait for the rest
