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
    passes.

    Args:
        models: Hub ids, folders, GGUF files, "owner/repo:Q8_0" or members. One model means plain decoding.
        weights: How much each model's vote counts. They are equal by default, and a model with 0 takes no part.
        top_k: The most tokens that a member puts on its ballot, 5 by default.
        threshold: The least probability of a token on a ballot, 0.05 by default.
        softmax_temperature: The temperature of each member's probabilities before the vote.
        rule: "prefix" is the paper's vote. "byte_mean" and "byte_product" vote byte by byte.
        drafts: Whether to check guessed tokens ahead of time, which is faster. On by default.
        max_running: How many requests run at once, 64 by default.
        max_queue: How many more may wait, 1,024 by default. Further ones raise `QueueFullError`.
        on_member_error: "raise", or "continue" to go on without a member that is unavailable.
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
        """Write one reply.

        Args:
            prompt: A string, or a list of messages in OpenAI's shape.
            max_tokens: The longest reply, in the first member's tokens. 256 by default.
            stop: Strings that end the reply and are left out of it.
            raw: Continue the string as it is, with no chat template.
            temperature: 0, the default, is greedy. Sampling also takes `seed`, `top_p` and `min_p`.
            repetition_penalty: As in transformers. `presence_penalty` and `frequency_penalty` are as at OpenAI.
            tools: Tools in OpenAI's shape, which the reply may call.
            tool_choice: "auto", "none", "any", or the name of the tool to call.
            parallel_tool_calls: Whether a reply may hold several calls. True by default.
            json_schema: A schema that the reply follows.
            schema_prompt: The line that shows the schema to the model, with `{schema}` in its place.
            continue_final_message: Go on with a final assistant message instead of starting a new one.
            logprobs: Return the log-probability of what was written, and of `top_logprobs` alternatives.
            trace: Return each round's ballots and winner.
            timeout: Seconds for the request, queueing included and loading excluded.
        """
        return self.client.decode(prompt, CallOptions.of(options)).result()

    async def agenerate(self, prompt: Prompt, **options: Any) -> Reply:
        """`generate`, awaited. Cancelling the task stops the work."""
        return await self.client.decode(prompt, CallOptions.of(options)).aresult()

    def stream(self, prompt: Prompt, **options: Any) -> Generator[Chunk, None, None]:
        """Yield chunks as they are decided, for the arguments of `generate`.

        The last chunk has the whole `reply`. Closing the generator stops the work.
        """
        call = CallOptions.of(options)  # checked now, though the work starts with the first `next`

        def chunks() -> Generator[Chunk, None, None]:
            yield from self.client.decode(prompt, call).chunks()

        return chunks()

    async def astream(self, prompt: Prompt, **options: Any) -> AsyncGenerator[Chunk, None]:
        """`stream`, for `async for`."""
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
        """Write a reply to each prompt, in shared forward passes, and return them in order.

        Args:
            prompts: Any number of them. They wait their turn without filling the queue.
            return_exceptions: Put a failure in its prompt's place, instead of raising it.
            **options: Those of `generate`.
        """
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
        """`generate_many`, awaited."""
        return await self.client.decode_many(prompts, CallOptions.of(options), return_exceptions).aresult()

    def score(
        self, prompt: Prompt, continuations: Sequence[str], *, end: bool = False, **options: Any
    ) -> list[list[Score]]:
        """How probable each member finds each continuation, as `scores[member][continuation]`.

        Args:
            prompt: A string or a list of messages. It is prefilled once.
            continuations: The texts to score.
            end: Count the end token too, which scores each text as a whole reply.
            **options: `timeout`, and those of `generate` that shape the prompt.
        """
        return self.client.score(prompt, continuations, end, CallOptions.of(options)).result()

    async def ascore(
        self, prompt: Prompt, continuations: Sequence[str], *, end: bool = False, **options: Any
    ) -> list[list[Score]]:
        """`score`, awaited."""
        return await self.client.score(prompt, continuations, end, CallOptions.of(options)).aresult()

    @property
    def name(self) -> str:
        """The members' names, joined by " + "."""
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
        """An ensemble of some of these members, which shares their weights and cache.

        Args:
            indices: The members' places in `members`, from 0.
            **overrides: Options of `PToco` that replace this ensemble's.
        """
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
        """The tokens that the first member would read, for the arguments of `generate`. It loads no weights."""
        conversation = Conversation(prompt, CallOptions.of(options), may_be_empty=True)
        return self.client.preparer.render(conversation)[self.members[0]].tokens

    @classmethod
    def from_config(cls, path: str | os.PathLike[str], *, trust_remote_code: bool = False, **overrides: Any) -> Self:
        """Read an ensemble file.

        Args:
            path: A file written by `save_config` or `ensembles tune`.
            trust_remote_code: Allow members in the file to run code from their repositories.
            **overrides: Options of `PToco` that replace the file's.
        """
        members, options = config.read(path, trust_remote_code=trust_remote_code)
        return cls(members, **{**options, **overrides})

    def save_config(self, path: str | os.PathLike[str]) -> None:
        """Write the members and options to `path` as JSON, without weights or API keys."""
        config.write(path, self.members, self.options.stored())

    def load(self, progress: Progress | None = None) -> Self:
        """Load weights and reach servers now, so that a fault shows at start-up rather than on the first request.

        Args:
            progress: Called with the name of a stage, how much of it is done, and its total.
        """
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
    # A model listed twice is one member with two votes, so that its queries share a pass.
    members: list[Member] = []
    for index, model in enumerate(models):
        first = models.index(model)
        kind = GGUFMember if names_gguf(model) else HuggingFaceMember
        members.append(members[first] if first < index else model if isinstance(model, Member) else kind(model))
    return tuple(members)
