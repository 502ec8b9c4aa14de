"""The member protocol. A member answers one question: after these tokens, what are the most probable next ones?

It is stateless in meaning and may privately reuse whatever it computed for a shared prefix, so rollback, shared
few-shot prompts and agent histories need no verbs of their own. Scoring adds only "and how likely is this one".
"""

import uuid
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Self

from ensembles.errors import InvalidInputError
from ensembles.members.tokens.vocabulary import Vocabulary
from ensembles.runtime.forks import Lock
from ensembles.runtime.planner import Planner
from ensembles.runtime.queries import Prediction as Prediction
from ensembles.runtime.queries import Query as Query

Answer = Prediction | Exception | None
"""An exception fails that query alone. None leaves it for the next pass."""


class Member(ABC):
    """One model in an ensemble. A new kind implements `_load_vocabulary`, `window` and `predict`.

    Args:
        name: How replies and errors name it.
        template_options: Variables for the chat template.
    """

    connections = 0
    """How many queries a server is sent at once."""
    can_score = False
    """Whether it answers a query's `continuations`."""
    device: str | None = None
    """Once loaded. Members on the CPU divide its cores."""
    capacity: int | None = None
    """Once loaded, how many tokens its cache budget holds."""

    def __init__(self, name: str, template_options: Mapping[str, Any] | None = None) -> None:
        if not isinstance(template_options, Mapping | None):
            raise InvalidInputError(f"template_options is a dict; got {template_options!r:.80}.")
        self.name = name
        self.template_options = dict(template_options or {})
        self._lock = Lock()
        self._vocabulary: Vocabulary | None = None
        self._planner = Planner()
        self._instance = uuid.uuid4().hex

    @property
    def vocabulary(self) -> Vocabulary:
        if self._vocabulary is None:
            with self._lock:
                self._vocabulary = self._vocabulary or self._load_vocabulary()
        return self._vocabulary

    @abstractmethod
    def _load_vocabulary(self) -> Vocabulary: ...

    @property
    @abstractmethod
    def window(self) -> int:
        """The most tokens it can read, found without loading weights."""

    @abstractmethod
    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        """Answer each of `queries`, in order, using at most `core_share` of the CPU's cores."""

    @property
    def remote(self) -> bool:
        """A server is asked one query at a time. A member in this process gets all that are ready, as one pass."""
        return self.connections > 0

    @property
    def planner(self) -> Planner:
        """Once loaded. Members that share weights share this too."""
        self._planner.capacity = self.capacity
        return self._planner

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        """See `Planner.next_pass`."""
        return self.planner.next_pass(queries)

    def shares_passes_with(self, other: "Member") -> bool:
        """Whether its `predict` can take the other's queries too."""
        return other is self

    @property
    def innermost(self) -> "Member":
        """Itself, unless it wraps another."""
        return self

    def load(self) -> None:  # noqa: B027
        """Get ready to predict. Cheap when repeated."""

    def check(self, top_k: int, softmax_temperature: float) -> None:  # noqa: B027
        """Refuse options that this member cannot honour."""

    def abandon(self, sequence: int) -> None:  # noqa: B027
        """Nobody waits any more for the query under way about a sequence: end it early, if possible. Never blocks."""

    def release(self, sequence: int) -> None:  # noqa: B027
        """Let go of what was kept for a sequence. Never blocks."""

    def clear_cache(self) -> None:  # noqa: B027
        """Forget the prefixes kept from finished requests."""

    def close(self) -> None:  # noqa: B027
        """Free weights and sockets. The next use loads them again."""

    def config(self) -> dict[str, Any] | None:
        """Its kind and arguments, or None for a member made of live objects."""
        return None

    @property
    def identity(self) -> str:
        """Equal only for members that predict the same."""
        return repr(self.config() or f"{self.name}#{self._instance}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.name!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (type(self), {key: value for key, value in config_of(self).items() if key != "kind"})


def config_of(member: Member) -> dict[str, Any]:
    config = member.config()
    if config is None:
        raise InvalidInputError(
            f"{member!r} is made of live objects, so it cannot be saved or pickled. Name a hub id or a folder instead."
        )
    return config


def _rebuild(kind: type[Member], arguments: dict[str, Any]) -> Member:
    return kind(**arguments)
