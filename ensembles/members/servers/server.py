"""What members on inference servers share: checking the server and its replies, and running ahead.

Token ids go out and come back, and a local copy of the tokenizer spells them, since servers' token strings lose
partial characters. A server decodes a few greedy steps per request; each step's top list holds for as long as the
ensemble follows that path, which saves most round trips.
"""

import contextlib
import math
import operator
import os
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar

from pydantic import Field, SecretStr

from ensembles.errors import InvalidInputError, MemberError
from ensembles.members.base import Answer, Member, Prediction, Query
from ensembles.members.servers.pool import ConnectionPool, check_url
from ensembles.members.servers.request import Request
from ensembles.members.tokens.pretrained import load_vocabulary
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.options import Options
from ensembles.runtime.queries import TopK

PROBE = "Ensembles split 1234567 tokens: naïve café, 東京 🦀\n    return x_1"
_NOT_IN_IDENTITY = {"run_ahead", "connections", "timeout", "retry_for", "api_key_env"}


class ServerOptions(Options):
    tokenizer: str
    run_ahead: int = Field(8, ge=1)
    connections: int = Field(16, ge=1)
    timeout: float = Field(120.0, gt=0)
    retry_for: float = Field(30.0, ge=0)
    api_key_env: str | None = None
    model: str | None = None


@dataclass(frozen=True)
class Served:
    """What a server says about itself."""

    tokens: list[int]
    """Its tokens for PROBE."""
    window: int
    weights: str
    """The file or repository of its model."""
    model: str | None
    """The name that requests give."""


class ServerMember(Member):
    kind: ClassVar[str]
    default_key_variable: ClassVar[str]
    options_type: ClassVar[type[ServerOptions]] = ServerOptions

    def __init__(
        self,
        url: str,
        tokenizer: str | os.PathLike[str],
        *,
        api_key: str | SecretStr | None = None,
        template_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.url = check_url(url)
        named = os.fspath(tokenizer) if isinstance(tokenizer, os.PathLike) else tokenizer
        self._options = self.options_type.of({"tokenizer": named, **options})
        super().__init__(f"{named} at {self.url}", template_options)
        self.connections = self._options.connections
        self._pool = ConnectionPool(
            self.url,
            api_key or os.environ.get(self._options.api_key_env or self.default_key_variable),
            check=self._check_server,
            probe=self._probe,
            connections=self.connections,
            timeout=self._options.timeout,
            retry_for=self._options.retry_for,
        )
        self._served: Served | None = None
        self._steps: dict[int, tuple[int, int]] = {}  # by sequence: its length when last asked, and steps asked for

    @abstractmethod
    def _handshake(self, request: Request) -> Served: ...

    @abstractmethod
    def _complete(self, request: Request, served: Served, query: Query, steps: int) -> Prediction: ...

    def _load_vocabulary(self) -> Vocabulary:
        return load_vocabulary(self._options.tokenizer, self._options.tokenizer, trust_remote_code=False)

    @property
    def window(self) -> int:
        if (served := self._served) is None:
            _ = self.vocabulary  # loading it takes none of the server's time
            return self._pool.run(self._serving).window
        self._pool.require_up()
        return (self._served or served).window

    def _serving(self, request: Request) -> Served:
        return self._served or self._check_server(request)

    def _check_server(self, request: Request) -> Served:
        """On every new connection, and after every failure."""
        with _parsing(request, f"{self.url} does not answer like a {self.kind} server"):
            served = self._handshake(request)
        matches = served.tokens == self.vocabulary.encode_prompt(PROBE, add_start=False)
        if (before := self._served) and not (matches and served.weights == before.weights):
            change = request.quote(f"{served.weights} in place of {before.weights}") if matches else "another tokenizer"
            raise MemberError(
                f"The server at {self.url} has come back with {change}. "
                "Restore its model, or close the ensemble to start afresh with this one."
            )
        if not matches:
            raise InvalidInputError(
                f"The tokenizer {self._options.tokenizer} does not match that of the server at {self.url}. "
                "Name the tokenizer of the model that it serves."
            )
        self._served = served
        return served

    def _probe(self, request: Request) -> None:
        """A server can hang and still describe itself, so this asks for a token."""
        self._answer(request, Query(self.vocabulary.encode_prompt("a", add_start=True), depth=1), steps=1)

    def check(self, top_k: int, softmax_temperature: float) -> None:
        if softmax_temperature != 1:
            raise InvalidInputError(
                f"{self.name} reports only its top probabilities, which cannot be rescaled. "
                "Leave softmax_temperature at 1."
            )

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        _ = self.vocabulary
        return [self._ask(query, self._steps_for(query)) for query in queries]

    def _ask(self, query: Query, steps: int) -> Prediction:
        work = partial(self._answer, query=query, steps=steps)
        return self._pool.run(work, query.sequence, tokens=len(query.tokens) + steps)

    def _answer(self, request: Request, query: Query, steps: int) -> Prediction:
        with _parsing(request, "its reply is malformed or empty"):
            prediction = self._complete(request, self._serving(request), query, steps)
            listed = [token for top in prediction.tops for token, _ in top]
            size = self.vocabulary.size
            padded = size + max(128, size // 16)  # models round their tables up, by a few percent at most
            strangers = [token for token in (*listed, *prediction.path) if not 0 <= operator.index(token) < padded]
        if not strangers and all(token >= size for token, _ in prediction.tops[0]):
            strangers = listed
        if strangers:
            raise MemberError(
                f"it returned the token id {request.quote(str(strangers[0]))}, but its tokenizer has {size} tokens. "
                "Name the tokenizer of the model that it serves."
            )
        return prediction

    def _steps_for(self, query: Query) -> int:
        """Run further ahead while the ensemble follows this member, and less far when it does not."""
        length, steps = self._steps.get(query.sequence, (0, 2))
        followed = len(query.tokens) - length
        steps = min(self._options.run_ahead, steps * 2 if followed >= steps else max(3, (steps + followed + 1) // 2))
        self._steps[query.sequence] = len(query.tokens), steps
        return max(1, min(steps, query.room))

    def abandon(self, sequence: int) -> None:
        self._pool.abandon(sequence)

    def release(self, sequence: int) -> None:
        self._steps.pop(sequence, None)
        self._pool.release(sequence)

    def close(self) -> None:
        self._pool.close()
        self._served = self._pool.budget = None

    def config(self) -> dict[str, Any]:
        extras = {"template_options": self.template_options} if self.template_options else {}
        return {"kind": self.kind, "url": self.url, **self._options.model_dump(exclude_defaults=True), **extras}

    @property
    def identity(self) -> str:
        return repr({name: value for name, value in self.config().items() if name not in _NOT_IN_IDENTITY})


@contextlib.contextmanager
def _parsing(request: Request, complaint: str) -> Iterator[None]:
    """JSON of the wrong shape. The first exception is left out, as it may hold whatever the server sent."""
    try:
        yield
    except InvalidInputError:
        raise
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
        raise MemberError(f"{complaint} ({request.quote(repr(error))})") from None


def read_top(logprobs: Iterable[tuple[int, float]]) -> TopK:
    top = sorted(((token, math.exp(logprob)) for token, logprob in logprobs), key=lambda item: -item[1])
    if not top or not all(0 <= p <= 1.001 for _, p in top):
        raise ValueError("no usable probabilities")
    return top
