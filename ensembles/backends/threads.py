"""Calling a user's function, plain or async, so that it can be bounded, timed out and cancelled."""

import asyncio
import contextvars
import functools
import inspect
import os
import threading
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any
from weakref import WeakValueDictionary

from ensembles.backends.calls import MAX_OPEN_CALLS, Backend, Call, Completion, Results
from ensembles.errors import RequestTimeoutError
from ensembles.runtime.forks import Lock, renew_after_fork

_starting = Lock()


class _Raised(Exception):
    """Carries what a future or a task could not: `StopIteration`, `KeyboardInterrupt`, a function's own time-out."""


class Caller(Backend):
    """A backend around `function`. One that is async stays on one event loop: ours, or the app's under `aask`."""

    def __init__(self, function: Callable[..., Any], name: str) -> None:
        self.function, self.name = function, name
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        self._threads = _Threads()
        self._places: WeakValueDictionary[int, asyncio.Semaphore] = WeakValueDictionary()
        self._is_on_our_loop = False

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_threads", "_places")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        Caller.__init__(self, self.function, self.name)

    @abstractmethod
    async def answer(self, call: Call) -> Completion:
        """It gets the function's result from `result_of`."""

    def failure(self, error: Exception) -> Exception:
        return error

    async def result_of(self, *arguments: Any, **keywords: Any) -> Any:
        start = functools.partial(_guarded, self.function, *arguments, **keywords)
        is_async = inspect.iscoroutinefunction(self.function)
        result = start() if is_async else await asyncio.wrap_future(self._threads.submit(start))
        if not inspect.iscoroutine(result):
            return result
        if not self._is_on_our_loop:
            return await _awaited(result)
        return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(_awaited(result), _loop("functions")))

    def ask(self, calls: list[Call], context: Any) -> Results:
        """It waits on another loop than the functions run on, since one of them may block, or ask a Pedal itself."""
        self._is_on_our_loop = True
        future = asyncio.run_coroutine_threadsafe(self._ask_all(calls), _loop("waiting"))
        try:
            return _unless_interrupted(future.result())
        finally:
            future.cancel()

    async def aask(self, calls: list[Call], context: Any) -> Results:
        return _unless_interrupted(await self._ask_all(calls))

    async def _ask_all(self, calls: list[Call]) -> Results | BaseException:
        places = self._places.setdefault(id(asyncio.get_running_loop()), asyncio.Semaphore(MAX_OPEN_CALLS))
        tasks = [asyncio.ensure_future(self._ask_one(call, places)) for call in calls]
        try:
            return await asyncio.gather(*tasks)
        except _Raised as raised:
            for task in tasks:
                task.cancel()
            return raised.args[0]  # type: ignore[no-any-return]

    async def _ask_one(self, call: Call, places: asyncio.Semaphore) -> Completion | Exception:
        timeout = call.options.get("timeout")
        try:
            async with places, asyncio.timeout(timeout):
                return await self.answer(call)
        except TimeoutError:
            return RequestTimeoutError.of(timeout)
        except _Raised as raised:
            if not isinstance(error := raised.args[0], Exception):
                raise
            return self.failure(error)
        except Exception as error:
            return error


class _Threads:
    """Unlike an executor's, they are daemons, so a function that hangs cannot keep the program from ending."""

    def __init__(self) -> None:
        self._waiting: deque[tuple[Future[Any], Callable[[], Any]]] = deque()
        self._running, self._lock = 0, threading.Lock()

    def submit(self, work: Callable[[], Any]) -> Future[Any]:
        future: Future[Any] = Future()
        with self._lock:
            self._waiting.append((future, functools.partial(contextvars.copy_context().run, work)))
            if self._running < MAX_OPEN_CALLS:
                threading.Thread(target=self._work, name="ensembles-function", daemon=True).start()
                self._running += 1
        return future

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._waiting:
                    self._running -= 1
                    return
                future, work = self._waiting.popleft()
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(work())
                except _Raised as raised:
                    future.set_exception(raised)


def _guarded(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except BaseException as error:
        raise _Raised(error) from None


async def _awaited(coroutine: Any) -> Any:
    try:
        return await coroutine
    except (Exception, KeyboardInterrupt, SystemExit) as error:
        raise _Raised(error) from None


def _unless_interrupted(outcome: Results | BaseException) -> Results:
    if isinstance(outcome, BaseException):
        raise outcome
    return outcome


def _loop(name: str) -> asyncio.AbstractEventLoop:
    with _starting:
        return _started(name, os.getpid())


@functools.cache
def _started(name: str, process: int) -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name=f"ensembles-{name}", daemon=True).start()
    return loop
