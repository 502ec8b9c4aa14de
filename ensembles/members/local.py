"""What members whose weights are in this process have in common."""

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from ensembles.members.base import Answer, Member, Prediction, Query
from ensembles.runtime.planner import Planner


class Runs(Protocol):
    @property
    def planner(self) -> Planner: ...
    def check_process(self) -> None: ...
    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]: ...
    def predict(self, queries: Sequence[Query], core_share: float) -> list[Prediction]: ...
    def release(self, sequence: int) -> None: ...
    def clear_cache(self) -> None: ...


R = TypeVar("R", bound=Runs)


class LocalMember(Member, Generic[R]):
    """Hands its work to a runner, which holds the weights and which other members may share.

    Until it is loaded, its files may change. It looks at them again for `window`, with which every request starts,
    for `identity` and to load, but not for `vocabulary`, which a request reads many times.
    """

    can_score = True

    def __init__(self, name: str, template_options: Mapping[str, Any] | None) -> None:
        super().__init__(name, template_options)
        self._runner: R | None = None

    @abstractmethod
    def _load_runner(self) -> tuple[R, str]:
        """With its kind of device."""

    def _loaded(self) -> R:
        with self._lock:
            if self._runner is None:
                self._runner, self.device = self._load_runner()
                self.capacity = self._runner.planner.capacity
            return self._runner

    def load(self) -> None:
        self._loaded().check_process()

    def predict(self, queries: Sequence[Query], core_share: float = 1.0) -> list[Answer]:
        return [*self._loaded().predict(queries, core_share)]

    @property
    def planner(self) -> Planner:
        runner = self._runner
        return runner.planner if runner else super().planner

    def next_pass(self, queries: Sequence[Query]) -> dict[int, Query]:
        return self._loaded().next_pass(queries)

    def shares_passes_with(self, other: Member) -> bool:
        return type(other) is type(self) and other.planner is self.planner

    def release(self, sequence: int) -> None:
        (self._runner or self.planner).release(sequence)

    def clear_cache(self) -> None:
        if runner := self._runner:
            runner.clear_cache()

    def close(self) -> None:
        with self._lock:
            self._runner = None
