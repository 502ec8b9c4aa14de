"""`PToco`, the public face of the engine."""

import contextlib
import hashlib
import os
from collections.abc import AsyncGenerator, Generator, Iterable, Sequence
from typing import Any, Literal, Self, overload

from ensembles.chat.conversation import Conversation
from ensembles.chat.messages import Prompt
from ensembles.engine.client import Client
from ensembles.engine.job import blame
from ensembles.errors import InvalidInputError, MemberError, MemberUnavailableError
from ensembles.members.base import Member
from ensembles.members.gguf.member import GGUFMember, names_gguf
from ensembles.members.huggingface.member import HuggingFaceMember
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco import config
from ensembles.reply import Chunk, Reply, Score
from ensembles.rows.journal import Progress

Model = str | os.PathLike[str] | Member
_FOR_SPEED = ("drafts", "max_running", "max_queue")


class PToco:
    """Several models, with any mix of tokenizers, that vote on every token.

        with PToco(["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]) as ensemble:
            print(ensemble.generate("Name three rivers.").text)

    Weights load on first use, or with `load`. Any thread or task may call, and concurrent requests share forward
    passes. docs/reference.md describes the options.
    """

    def __init__(
        self,
        models: Sequence[Model],
        weights: Sequence[float] | None = None,
        top_k: int | None = None,
        threshold: float | None = None,
        softmax_temperature: float = 1.0,
        **options: Any,
    ) -> None:
        vote = {"weights": weights, "top_k": top_k, "threshold": threshold, "softmax_temperature": softmax_temperature}
        self.options = given = EnsembleOptions.of(vote | options)
        self.members = _members(models)
        if given.weights is not None and (len(given.weights) != len(self.members) or not any(given.weights)):
            raise InvalidInputError(f"Give {len(self.members)} weights, one a model and not all 0; got {weights}.")
        if given.rule != "prefix" and given.ballot_limits != EnsembleOptions().ballot_limits:
            raise InvalidInputError(f'top_k and threshold belong to rule="prefix"; {given.rule!r} would ignore them.')
        self.client = Client(self.members, given)
        self.batch_window = self.client.batch_window
        for member in self.client.preparer.voting:
            member.check(given.ballot_limits[0], given.softmax_temperature)

    def generate(self, prompt: Prompt, **options: Any) -> Reply:
        return self.client.decode(prompt, CallOptions.of(options)).result()

    async def agenerate(self, prompt: Prompt, **options: Any) -> Reply:
        return await self.client.decode(prompt, CallOptions.of(options)).aresult()

    def stream(self, prompt: Prompt, **options: Any) -> Generator[Chunk, None, None]:
        """Chunks as they are decided; the last has the whole `reply`. Closing the generator stops the work."""
        call = CallOptions.of(options)  # checked now, though the work starts with the first `next`

        def chunks() -> Generator[Chunk, None, None]:
            yield from self.client.decode(prompt, call).chunks()

        return chunks()

    async def astream(self, prompt: Prompt, **options: Any) -> AsyncGenerator[Chunk, None]:
        async with contextlib.aclosing(self.client.decode(prompt, CallOptions.of(options)).achunks()) as chunks:
            async for chunk in chunks:
                yield chunk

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
        return self.client.decode_many(prompts, CallOptions.of(options), return_exceptions).result()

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
        return await self.client.decode_many(prompts, CallOptions.of(options), return_exceptions).aresult()

    def score(
        self, prompt: Prompt, continuations: Sequence[str], *, end: bool = False, **options: Any
    ) -> list[list[Score]]:
        """For each member, each continuation's log-probability after the prompt; with `end`, as the whole reply."""
        return self.client.score(prompt, continuations, end, CallOptions.of(options)).result()

    async def ascore(
        self, prompt: Prompt, continuations: Sequence[str], *, end: bool = False, **options: Any
    ) -> list[list[Score]]:
        return await self.client.score(prompt, continuations, end, CallOptions.of(options)).aresult()

    @property
    def name(self) -> str:
        return " + ".join(member.name for member in self.members)

    @property
    def window(self) -> int:
        """The smallest window among the members that can take part."""
        windows, voting = [], self.client.preparer.voting
        tolerated = (MemberUnavailableError,) if self.options.on_member_error == "continue" else ()
        for member in voting:
            with contextlib.suppress(*tolerated):
                windows.append(member.window)
        return min(windows, default=0) or voting[0].window

    @property
    def vote_options(self) -> dict[str, Any]:
        """The options that decide the text, as opposed to how fast it comes."""
        return {key: value for key, value in self.options.filled().items() if key not in _FOR_SPEED}

    @property
    def fingerprint(self) -> str:
        """Equal only for ensembles with the same members and vote, so it can key a cache."""
        vote = {key: value for key, value in self.options.stored().items() if key not in _FOR_SPEED}
        described = repr([vote, *(member.identity for member in self.members)])
        return hashlib.sha256(described.encode()).hexdigest()

    def subset(self, indices: Sequence[int], **overrides: Any) -> "PToco":
        """An ensemble of some of these members, sharing their weights. `overrides` replace options."""
        try:
            members = [self.members[index] for index in indices]
        except (IndexError, TypeError):
            raise InvalidInputError(
                f"indices is a list of numbers from 0 to {len(self.members) - 1}; got {indices!r:.80}."
            ) from None
        weights = self.options.weights
        weights = [weights[index] for index in indices] if weights and len(members) > 1 else None
        return self.with_members(members, **{"weights": weights, **overrides})

    def with_members(self, members: Sequence[Member], **overrides: Any) -> "PToco":
        """These options over members that some other ensemble holds. It keeps none of them loaded."""
        borrower = PToco(members, **{**self.options.model_dump(), **overrides})
        borrower.client.borrows = True
        return borrower

    def tokenize(self, prompt: Prompt, **options: Any) -> list[int]:
        """The tokens that the first member would read. Loads no weights."""
        conversation = Conversation(prompt, CallOptions.of(options), may_be_empty=True)
        return self.client.preparer.render(conversation)[self.members[0]].tokens

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, trust_remote_code: bool = False, **overrides: Any) -> Self:
        """Read a file written by `save_config` or `ensembles tune`. `overrides` replace its options."""
        members, options = config.read(path, trust_remote_code=trust_remote_code)
        return cls(members, **{**options, **overrides})

    def save_config(self, path: str | os.PathLike[str]) -> None:
        config.write(path, self.members, self.options.stored())

    def load(self, progress: Progress | None = None) -> Self:
        """Load weights and reach servers now, so that a fault shows at start-up rather than on the first request."""
        voting, down, report = self.client.preparer.voting, 0, progress or (lambda *_: None)
        for member in voting:
            report(f"Loading {member.name}", 0, 1)
            try:
                _ = member.window
                member.load()
            except MemberError as error:
                down += 1
                may_return = member.remote and isinstance(error, MemberUnavailableError)
                if not (may_return and self.options.on_member_error == "continue" and down < len(voting)):
                    raise blame(member, error) from error
            report(f"Loading {member.name}", 1, 1)
        self.tokenize("Hello")  # reads every tokenizer and chat template
        return self

    def close(self) -> None:
        """Fail its requests under way, and free what no other ensemble uses. A later call loads that again."""
        self.client.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self.members, self.options.stored())

    def __repr__(self) -> str:
        return f"PToco({list(self.members)})"


def _rebuild(members: Sequence[Member], options: dict[str, Any]) -> PToco:
    return PToco(members, **EnsembleOptions.given(options))


def _members(models: Sequence[Model]) -> tuple[Member, ...]:
    if isinstance(models, str) or not isinstance(models, Sequence):
        raise InvalidInputError(f"models is a list of hub ids, folders, GGUF files or members; got {models!r:.80}.")
    if not models:
        raise InvalidInputError("An ensemble needs at least one model: pass models=[...].")
    # A model listed twice is one member with two seats, so that its queries share a pass.
    members: list[Member] = []
    for index, model in enumerate(models):
        first = models.index(model)
        kind = GGUFMember if names_gguf(model) else HuggingFaceMember
        members.append(members[first] if first < index else model if isinstance(model, Member) else kind(model))
    return tuple(members)
