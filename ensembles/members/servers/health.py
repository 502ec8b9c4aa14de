"""Whether a server is up, in doubt or down, and the thread that probes it until it is up.

A request that is given up unanswered proves nothing, since the server may only be slow. That puts it in doubt, and one
token, asked for with the member's whole `timeout`, settles the matter.
"""

import itertools
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

QUICK_PROBE_SECONDS = 1.0  # the time limit of a probe that a request waits for
PAUSE_SECONDS = 0.5
LONGEST_PAUSE = 60.0


@dataclass(frozen=True)
class Failure:
    """One that trying again may cure."""

    reason: str
    silent: bool = False
    """It took a time limit to find out."""
    retry_after: float = 0.0


class Health:
    """Its callers hold `changed`."""

    def __init__(self, url: str, timeout: float, changed: threading.Condition, probe: Callable[[float], bool]) -> None:
        """`probe` takes a time limit, reports here, and returns whether the member still exists."""
        self.doubted = False
        self.failure: Failure | None = None
        """Why it is down."""
        self.heard_at = 0.0
        self.prober: threading.Thread | None = None
        self._url = url
        self._timeout = timeout
        self._changed = changed
        self._probe = probe

    def mark_up(self) -> None:
        self.heard_at = time.monotonic()
        self.doubted, self.failure, self.prober = False, None, None
        self._changed.notify_all()

    def mark_down(self, failure: Failure) -> None:
        self.doubted, self.failure = False, failure
        self._watch()
        self._changed.notify_all()

    def doubt(self) -> None:
        self.doubted = self.failure is None
        self._watch()

    def _watch(self) -> None:
        if self.prober is None:
            self.prober = threading.Thread(target=self._keep_probing, name=f"ensembles: probe {self._url}", daemon=True)
            self.prober.start()

    def _keep_probing(self) -> None:
        for limit in self._limits():
            with self._changed:
                pause = min(LONGEST_PAUSE, max(PAUSE_SECONDS, self.failure.retry_after)) if self.failure else 0.0
                if self._changed.wait_for(lambda: self.prober is not threading.current_thread(), pause):
                    return
                doubted = self.doubted
            if not self._probe(self._timeout if doubted else limit):
                return

    def _limits(self) -> Iterator[float]:
        """Short probes notice a recovery soon, and long ones let a slow server answer."""
        doubling = (QUICK_PROBE_SECONDS * 2**n for n in itertools.count())
        return itertools.cycle([*itertools.takewhile(lambda limit: limit < self._timeout, doubling), self._timeout])
