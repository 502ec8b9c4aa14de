"""All the errands to one server: retrying them, giving them up, and sparing them the wait for a server that is down."""

import contextlib
import ssl
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import TypeVar

import httpx
import tenacity
from pydantic import SecretStr

from ensembles.errors import EnsembleError, InvalidInputError, MemberError, MemberUnavailableError
from ensembles.members.servers.errand import Errand, Transient
from ensembles.members.servers.health import GLANCE_SECONDS, Failure, Health
from ensembles.members.servers.line import CONNECT_SECONDS, Line
from ensembles.runtime.forks import renew_after_fork

T = TypeVar("T")
SUSPICIOUS_SECONDS = 0.25  # a shorter silence before a request is given up casts no doubt
_GIVEN_UP = "the request was given up"
_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=2.0)


def check_url(url: str) -> str:
    try:
        parsed = httpx.URL(url)
    except (httpx.InvalidURL, TypeError):
        parsed = httpx.URL()
    if parsed.scheme not in ("http", "https") or not parsed.host:
        raise InvalidInputError("A server's URL looks like http://host:port.")
    if parsed.userinfo or parsed.query:
        raise InvalidInputError("A server's URL is shown and saved, so it takes no password or query. Use api_key.")
    return url.rstrip("/").removesuffix("/v1")


class Connection:
    def __init__(
        self,
        url: str,
        api_key: str | SecretStr | None,
        *,
        check: Callable[[Errand], object],
        probe: Callable[[Errand], object],
        connections: int,
        timeout: float,
        retry_for: float,
    ) -> None:
        """Of a member's methods, `check` raises if the server is the wrong one, and `probe` asks it for a token."""
        key = api_key.get_secret_value() if isinstance(api_key, SecretStr) else api_key or ""
        if not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
            raise InvalidInputError("The API key is not a string that an HTTP header can hold.")
        self.budget: int | None = None
        """How many tokens the errands under way may hold together."""
        self._key = key.strip()
        self._url = url
        self._check, self._probe = weakref.WeakMethod(check), weakref.WeakMethod(probe)  # probing ends with the member
        self._connections = connections
        self._timeout = timeout
        self._retry_for = retry_for
        self._tls: ssl.SSLContext | None = None
        self.renew()
        renew_after_fork(self)

    def renew(self) -> None:
        """A child forgets its parent's lines. Cutting them would cut them for the parent too."""
        self._changed = threading.Condition()
        self._errands: list[Errand] = []
        self._idle: list[Line] = []
        self._abandoned: set[int] = set()
        self._health = Health(self._url, self._timeout, self._changed, self._send_probe)

    def run(self, work: Callable[[Errand], T], sequence: int | None = None, tokens: int = 0) -> T:
        with self._track(Errand(self._key, self._timeout, sequence, tokens)) as errand:
            self._admit(errand)
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Transient),
                wait=_pause,
                stop=tenacity.stop_before_delay(self._retry_for),
                sleep=tenacity.sleep_using_event(errand.ended),
                reraise=True,
            )
            try:
                return retrying(lambda: self._attempt(errand, work))
            except Transient as error:
                self._run_out(errand, error.failure)
                raise _unavailable(error.failure.reason) from None

    def require_up(self) -> None:
        """Sends nothing while all is well."""
        with self._track(Errand(self._key, self._timeout)) as errand:
            self._admit(errand)

    def abandon(self, sequence: int) -> None:
        with self._changed:
            self._abandoned.add(sequence)  # its next errand may be about to begin
            for errand in self._errands:
                if errand.sequence == sequence:
                    heard_at = self._health.heard_at
                    silence = time.monotonic() - max(heard_at, errand.began_at)
                    if silence > SUSPICIOUS_SECONDS or (errand.has_failed and heard_at < errand.began_at):
                        self._health.doubt()
                    errand.end(_GIVEN_UP)
            self._changed.notify_all()

    def release(self, sequence: int) -> None:
        self._abandoned.discard(sequence)

    def close(self) -> None:
        with self._changed:
            prober, idle, self._idle = self._health.prober, self._idle, []
            self._health.mark_up()  # the next use finds out afresh
            for errand in self._errands:
                errand.end("the member was closed")
        for line in idle:
            line.close()
        if prober and prober is not threading.current_thread():
            prober.join(CONNECT_SECONDS)

    @contextlib.contextmanager
    def _track(self, errand: Errand) -> Iterator[Errand]:
        with self._changed:
            self._errands.append(errand)
            if errand.sequence in self._abandoned:
                errand.end(_GIVEN_UP)
        try:
            yield errand
        finally:
            with self._changed:
                self._errands.remove(errand)
                self._changed.notify_all()

    def _admit(self, errand: Errand) -> None:
        """Wait for room in the server's cache and for the end of any doubt. Raise if the server is down."""
        health = self._health
        with self._changed:
            self._changed.wait_for(lambda: errand.ended.is_set() or self._fits(errand))
            _raise_if_ended(errand)
            worth_a_glance = health.doubted or (health.failure and not health.failure.silent)
        if worth_a_glance:  # so that the first request after a restart already finds the server
            self._send_probe(min(GLANCE_SECONDS, self._timeout), errand)
        with self._changed:
            self._changed.wait_for(lambda: errand.ended.is_set() or not health.doubted)
            _raise_if_ended(errand)
            if health.failure:
                raise _unavailable(health.failure.reason)
            errand.began_at = time.monotonic()

    def _fits(self, errand: Errand) -> bool:
        """First come, first served."""
        if self.budget is None or not errand.tokens:
            return True
        ahead = sum(other.tokens for other in self._errands[: self._errands.index(errand)])
        return not ahead or ahead + errand.tokens <= self.budget

    def _attempt(self, errand: Errand, work: Callable[[Errand], T]) -> T:
        check = self._check()
        with self._changed:
            _raise_if_ended(errand)
            line = errand.line = self._idle.pop() if self._idle else self._new_line()

        def check_line() -> None:
            if check and not line.checked:
                check(errand)
                line.checked = True

        answered = True
        try:
            check_line()
            try:
                result = work(errand)
            except EnsembleError:
                check_line()
                raise
            check_line()  # httpx reconnects unasked
            return result
        except Transient:
            answered = line.checked = False  # behind a proxy, a restart breaks no connection
            errand.has_failed = True
            if errand.ended.is_set():
                raise _unavailable(errand.why_ended) from None
            raise
        finally:
            self._put_back(errand, line, answered)

    def _put_back(self, errand: Errand, line: Line, answered: bool) -> None:
        with self._changed:
            errand.line = None
            if line.is_cut or len(self._idle) >= self._connections:
                line.close()
            else:
                self._idle.append(line)
            if answered and not line.is_cut:
                self._health.mark_up()
                for other in self._errands:
                    if other.is_probe:
                        other.end("the server is up")

    def _run_out(self, errand: Errand, failure: Failure) -> None:
        """The server is down, unless it has lately answered others. The errands that share this one's wait end too."""
        with self._changed:
            if not errand.ended.is_set() and self._health.heard_at < (errand.began_at + time.monotonic()) / 2:
                self._health.mark_down(failure)
                for other in self._errands:
                    if other.has_failed or failure.silent:
                        other.end(failure.reason)

    def _send_probe(self, limit: float, waiting: Errand | None = None) -> bool:
        if (probe := self._probe()) is None:
            return False
        health = self._health
        with self._track(Errand(self._key, limit, waiting.sequence if waiting else None, is_probe=True)) as errand:
            try:
                if health.doubted or health.failure:
                    self._attempt(errand, probe)
            except Transient as error:
                with self._changed:
                    too_hasty = waiting and error.failure.silent and health.doubted
                    if not (too_hasty or errand.ended.is_set()):
                        health.mark_down(error.failure)
            except (MemberError, InvalidInputError):
                pass  # a wrong answer shows a live server, and the next request will report it
        return True

    def _new_line(self) -> Line:
        self._tls = self._tls or httpx.create_ssl_context()
        return Line(self._url, {"Authorization": f"Bearer {self._key}"} if self._key else {}, self._tls)


def _unavailable(reason: str) -> MemberUnavailableError:
    return MemberUnavailableError(f"the server is unavailable ({reason})")


def _raise_if_ended(errand: Errand) -> None:
    if errand.ended.is_set():
        raise _unavailable(errand.why_ended)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return _backoff(state) + (error.failure.retry_after if isinstance(error, Transient) else 0.0)
