"""`PToco`, the public face of the engine."""

import asyncio
import contextlib
import hashlib
import os
import queue
from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Sequence
from typing import Any, Literal, Self, overload

from ensembles.chat.conversation import Conversation
from ensembles.chat.messages import Prompt
from ensembles.engine.prepare import Preparer
from ensembles.engine.scheduler import Event
from ensembles.engine.worker import Engine
from ensembles.errors import InvalidInputError, MemberUnavailableError
from ensembles.members.base import Member
from ensembles.members.huggingface.member import HuggingFaceMember
from ensembles.options import CallOptions, EnsembleOptions, OnMemberError, RuleName
from ensembles.ptoco import config
from ensembles.reply import Chunk, Reply

Model = str | os.PathLike[str] | Member


class PToco:
    """Several models, with any mix of tokenizers, that vote on every token.

        with PToco(["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]) as ensemble:
            print(ensemble.generate("Name three rivers.").text)

    Weights load on first use. Any thread or task may call, and concurrent requests share forward passes.
    docs/reference.md describes the options.
    """

    def __init__(
        self,
        models: Sequence[Model],
        weights: Sequence[float] | None = None,
        top_k: int = 5,
        threshold: float = 0.05,
        softmax_temperature: float = 1.0,
        *,
        rule: RuleName = "prefix",
        drafts: bool = True,
        max_running: int = 64,
        max_queue: int = 1024,
        on_member_error: OnMemberError = "raise",
        **unknown: Any,
    ) -> None:
        self._options = options = EnsembleOptions.of(
            {
                "weights": weights,
                "top_k": top_k,
                "threshold": threshold,
                "softmax_temperature": softmax_temperature,
                "rule": rule,
                "drafts": drafts,
                "max_running": max_running,
                "max_queue": max_queue,
                "on_member_error": on_member_error,
                **unknown,
            }
        )
        self.members = _members(models)
        if options.weights is not None and (len(options.weights) != len(self.members) or not any(options.weights)):
            raise InvalidInputError(f"Give {len(self.members)} weights, one a model and not all 0; got {weights}.")
        if options.rule != "prefix" and (options.top_k, options.threshold) != (5, 0.05):
            raise InvalidInputError(f'top_k and threshold belong to rule="prefix"; {rule!r} would ignore them.')
        for member in self.members:
            member.check(options.top_k, options.softmax_temperature)
        self._preparer = Preparer(self.members, options)
        self._engine = Engine(options.max_running, options.max_queue)
        self.batch_window = min(2 * options.max_running, options.max_queue)  # how many a batch submits at once

    def stream(self, prompt: Prompt, **options: Any) -> Generator[Chunk, None, None]:
        """Chunks as they are decided; the last has the whole `reply`. Closing the generator stops the work."""
        return self._stream(prompt, CallOptions.of(options))

    def generate(self, prompt: Prompt, **options: Any) -> Reply:
        return _reply_of(list(self.stream(prompt, **options)))

    async def astream(self, prompt: Prompt, **options: Any) -> AsyncGenerator[Chunk, None]:
        call, loop = CallOptions.of(options), asyncio.get_running_loop()
        request = await asyncio.to_thread(self._preparer.request, prompt, call)
        events: asyncio.Queue[Event] = asyncio.Queue()

        def deliver(event: Event) -> None:
            try:
                loop.call_soon_threadsafe(events.put_nowait, event)
            except RuntimeError:  # the loop has closed, so nobody is listening
                cancel()

        cancel = self._engine.submit(request, deliver)
        try:
            while not (chunk := _chunk_of(await events.get())).reply:
                yield chunk
            yield chunk
        finally:
            cancel()

    async def agenerate(self, prompt: Prompt, **options: Any) -> Reply:
        return _reply_of([chunk async for chunk in self.astream(prompt, **options)])

    @overload
    def generate_many(
        self, prompts: Iterable[Prompt], *, return_exceptions: Literal[False] = False, **options: Any
    ) -> list[Reply]: ...
    @overload
    def generate_many(
        self, prompts: Iterable[Prompt], *, return_exceptions: bool, **options: Any
    ) -> list[Reply | Exception]: ...
    def generate_many(self, prompts: Iterable[Prompt], *, return_exceptions: bool = False, **options: Any) -> list[Any]:
        """Replies in order, for any number of prompts. With `return_exceptions`, a failure takes its prompt's place."""
        prompts, call = _batch(prompts), CallOptions.of(options)
        closings = self._engine.closings
        results: dict[int, Reply | Exception] = {}
        cancels: dict[int, Callable[[], None]] = {}
        endings: queue.SimpleQueue[tuple[int, Reply | Exception]] = queue.SimpleQueue()

        def start(index: int) -> None:
            def deliver(event: Event) -> None:
                if result := event.reply if isinstance(event, Chunk) else event:
                    endings.put((index, result))

            self._engine.check_open_since(closings)
            request = self._preparer.request(prompts[index], call)
            cancels[index] = self._engine.submit(request, deliver)

        def settle(index: int, result: Reply | Exception) -> None:
            cancels.pop(index, None)
            if isinstance(result, Exception) and not return_exceptions:
                raise result
            results[index] = result

        try:
            for index in range(len(prompts)):
                if len(cancels) >= self.batch_window:
                    settle(*endings.get())
                try:
                    start(index)
                except Exception as error:
                    settle(index, error)
            while cancels:
                settle(*endings.get())
        finally:
            for cancel in cancels.values():
                cancel()
        return [results[index] for index in range(len(prompts))]

    @overload
    async def agenerate_many(
        self, prompts: Iterable[Prompt], *, return_exceptions: Literal[False] = False, **options: Any
    ) -> list[Reply]: ...
    @overload
    async def agenerate_many(
        self, prompts: Iterable[Prompt], *, return_exceptions: bool, **options: Any
    ) -> list[Reply | Exception]: ...
    async def agenerate_many(
        self, prompts: Iterable[Prompt], *, return_exceptions: bool = False, **options: Any
    ) -> list[Any]:
        CallOptions.of(options)  # a bad option is the call's fault, not each prompt's
        places, closings = asyncio.Semaphore(self.batch_window), self._engine.closings

        async def generate(prompt: Prompt) -> Reply:
            async with places:
                self._engine.check_open_since(closings)
                return await self.agenerate(prompt, **options)

        tasks = [asyncio.ensure_future(generate(prompt)) for prompt in _batch(prompts)]
        try:
            return await asyncio.gather(*tasks, return_exceptions=return_exceptions)
        finally:
            for task in tasks:
                task.cancel()

    def _stream(self, prompt: Prompt, call: CallOptions) -> Generator[Chunk, None, None]:
        events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        cancel = self._engine.submit(self._preparer.request(prompt, call), events.put)
        try:
            while not (chunk := _chunk_of(events.get())).reply:
                yield chunk
            yield chunk
        finally:
            cancel()

    @property
    def name(self) -> str:
        return " + ".join(member.name for member in self.members)

    @property
    def window(self) -> int:
        """The smallest window among the members that can take part."""
        windows = []
        for member in self.members:
            tolerated = (MemberUnavailableError,) if self._options.on_member_error == "continue" else ()
            with contextlib.suppress(*tolerated):
                windows.append(member.window)
        return min(windows, default=0) or self.members[0].window

    @property
    def vote_options(self) -> dict[str, Any]:
        """The options that decide the text, as opposed to how fast it comes."""
        return self._options.model_dump(exclude={"drafts", "max_running", "max_queue"})

    @property
    def fingerprint(self) -> str:
        """Equal only for ensembles with the same members and vote, so it can key a cache."""
        described = repr([self.vote_options, *(member.identity for member in self.members)])
        return hashlib.sha256(described.encode()).hexdigest()

    def subset(self, indices: Sequence[int], **overrides: Any) -> "PToco":
        """An ensemble of some of these members, sharing their weights. `overrides` replace options."""
        options = self._options.model_dump()
        weights = options["weights"]
        options["weights"] = [weights[index] for index in indices] if weights and len(indices) > 1 else None
        return PToco([self.members[index] for index in indices], **{**options, **overrides})

    def tokenize(self, prompt: Prompt, **options: Any) -> list[int]:
        """The tokens that the first member would read. Loads no weights."""
        conversation = Conversation(prompt, CallOptions.of(options), may_be_empty=True)
        return conversation.render(list(self.members))[self.members[0]].tokens

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, trust_remote_code: bool = False, **overrides: Any) -> Self:
        """Read a file written by `save_config` or `ensembles tune`. `overrides` replace its options."""
        members, options = config.read(path, trust_remote_code=trust_remote_code)
        return cls(members, **{**options, **overrides})

    def save_config(self, path: str | os.PathLike[str]) -> None:
        config.write(path, self.members, self._options.model_dump())

    def close(self) -> None:
        """Fail the requests under way, and free threads, sockets and weights. A later call loads them again."""

        def close_members() -> None:
            for member in self.members:
                member.close()

        self._engine.close(close_members)  # that wakes the threads that wait on a server
        close_members()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.members, self._options.model_dump())

    def __repr__(self) -> str:
        return f"PToco({list(self.members)})"


def _rebuild(members: Sequence[Member], options: dict[str, Any]) -> PToco:
    return PToco(members, **options)


def _members(models: Sequence[Model]) -> tuple[Member, ...]:
    if isinstance(models, str) or not isinstance(models, Sequence):
        raise InvalidInputError(f"models is a list of hub ids, folders or members; got {models!r:.80}.")
    if not models:
        raise InvalidInputError("An ensemble needs at least one model: pass models=[...].")
    # A model listed twice is one member with two seats, so that its queries share a pass.
    members: list[Member] = []
    for index, model in enumerate(models):
        first = models.index(model)
        members.append(
            members[first] if first < index else model if isinstance(model, Member) else HuggingFaceMember(model)
        )
    return tuple(members)


def _batch(prompts: Iterable[Prompt]) -> list[Prompt]:
    if isinstance(prompts, str):
        raise InvalidInputError("Expected a list of prompts, and got a string. For one prompt, use generate.")
    return list(prompts)


def _chunk_of(event: Event) -> Chunk:
    if isinstance(event, Exception):
        raise event
    return event


def _reply_of(chunks: Sequence[Chunk]) -> Reply:
    assert chunks[-1].reply
    return chunks[-1].reply
