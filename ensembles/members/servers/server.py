"""What members on inference servers share: connecting, retrying, and keeping the API key out of sight.

Token ids go out and come back, and a local copy of the tokenizer spells them, since servers' token strings lose
partial characters. A server decodes a few greedy steps per request; each step's top list holds for as long as the
ensemble follows that path, which saves most round trips.
"""

import math
import os
from abc import abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field

from ensembles.errors import InvalidInputError, MemberError
from ensembles.members.base import Answer, Member, Prediction, Query, TopK
from ensembles.members.servers.connection import Connection, check_url
from ensembles.members.tokens.pretrained import load_vocabulary
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.options import Options

PROBE = "Ensembles split 1234567 tokens: naïve café, 東京 🦀\n    return x_1"


class ServerOptions(Options):
    tokenizer: str
    run_ahead: int = Field(8, ge=1)
    connections: int = Field(16, ge=1)
    timeout: float = Field(120.0, gt=0)
    retry_for: float = Field(30.0, ge=0)
    api_key_env: str | None = None


class ServerMember(Member):
    kind: ClassVar[str]
    default_key_variable: ClassVar[str]
    options_type: ClassVar[type[ServerOptions]] = ServerOptions

    def __init__(
        self,
        url: str,
        tokenizer: str | os.PathLike[str],
        *,
        api_key: str | None = None,
        template_options: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        """docs/deployment.md describes the options."""
        self.url = check_url(url)
        named = os.fspath(tokenizer) if isinstance(tokenizer, os.PathLike) else tokenizer
        self._options = self.options_type.of({"tokenizer": named, **options})
        super().__init__(f"{named} at {self.url}", template_options)
        self.connections = self._options.connections
        self._connection = Connection(
            self.url,
            api_key or os.environ.get(self._options.api_key_env or self.default_key_variable),
            connections=self.connections,
            timeout=self._options.timeout,
            retry_for=self._options.retry_for,
        )
        self._window: int | None = None
        self._steps: dict[int, tuple[int, int]] = {}  # by sequence: its length when last asked, and steps asked for

    @abstractmethod
    def _handshake(self) -> tuple[list[int], int]:
        """The server's tokens for PROBE, and its window."""

    @abstractmethod
    def _complete(self, query: Query, steps: int) -> Prediction: ...

    def _load_vocabulary(self) -> Vocabulary:
        return load_vocabulary(self._options.tokenizer, self._options.tokenizer, trust_remote_code=False)

    @property
    def window(self) -> int:
        if self._window is None:
            expected = self.vocabulary.encode_prompt(PROBE, add_start=False)
            try:
                tokens, window = self._handshake()
            except (LookupError, TypeError, ValueError) as error:
                raise MemberError(f"{self.url} does not answer like a {self.kind} server: {error!r}") from error
            if tokens != expected:
                raise InvalidInputError(
                    f"The tokenizer {self._options.tokenizer} does not match that of the server at {self.url}. "
                    "Name the tokenizer of the model that it serves."
                )
            self._window = window
        return self._window

    def check(self, top_k: int, softmax_temperature: float) -> None:
        if softmax_temperature != 1:
            raise InvalidInputError(
                f"{self.name} reports only its top probabilities, which cannot be rescaled. "
                "Leave softmax_temperature at 1."
            )

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        try:
            return [self._complete(query, self._steps_for(query)) for query in queries]
        except (LookupError, TypeError, ValueError, AttributeError, OverflowError) as error:
            if isinstance(error, InvalidInputError):
                raise
            raise MemberError(f"its reply is malformed or empty ({error!r})") from error

    def _steps_for(self, query: Query) -> int:
        """Run further ahead while the ensemble follows this member, and less far when it does not."""
        length, steps = self._steps.get(query.sequence, (0, 2))
        followed = len(query.tokens) - length
        steps = min(self._options.run_ahead, steps * 2 if followed >= steps else max(3, (steps + followed + 1) // 2))
        self._steps[query.sequence] = len(query.tokens), steps
        return max(1, min(steps, query.room))

    def release(self, sequence: int) -> None:
        self._steps.pop(sequence, None)

    def close(self) -> None:
        self._connection.close()
        self._window = None

    def config(self) -> dict[str, Any]:
        extras = {"template_options": self.template_options} if self.template_options else {}
        return {"kind": self.kind, "url": self.url, **self._options.model_dump(exclude_defaults=True), **extras}


def read_top(logprobs: Iterable[tuple[int, float]]) -> TopK:
    top = sorted(((int(token), math.exp(logprob)) for token, logprob in logprobs), key=lambda item: -item[1])
    if not top or not all(0 <= p <= 1.001 for _, p in top):
        raise ValueError("no usable probabilities")
    return top
