"""The connections to one server. It retries requests, cancels them, and fails them at once while the server is down."""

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
from ensembles.members.servers.connection import CONNECT_SECONDS, Connection
from ensembles.members.servers.health import QUICK_PROBE_SECONDS, Failure, Health
from ensembles.members.servers.request import Request, Transient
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


class ConnectionPool:
    def __init__(
        self,
        url: str,
        api_key: str | SecretStr | None,
        *,
        check: Callable[[Request], object],
        probe: Callable[[Request], object],
        connections: int,
        timeout: float,
        retry_for: float,
    ) -> None:
        """Of a member's methods, `check` raises if the server is the wrong one, and `probe` asks it for a token."""
        key = api_key.get_secret_value() if isinstance(api_key, SecretStr) else api_key or ""
        if not (isinstance(key, str) and key.isascii() and key.strip().isprintable()):
            raise InvalidInputError("The API key is not a string that an HTTP header can hold.")
        self.budget: int | None = None
        """How many tokens the requests under way may hold together."""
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
        """A child forgets its parent's connections. Cutting them would cut them for the parent too."""
        self._changed = threading.Condition()
        self._requests: list[Request] = []
        self._idle: list[Connection] = []
        self._abandoned: set[int] = set()
        self._health = Health(self._url, self._timeout, self._changed, self._send_probe)

    def run(self, work: Callable[[Request], T], sequence: int | None = None, tokens: int = 0) -> T:
        with self._track(Request(self._key, self._timeout, sequence, tokens)) as request:
            self._admit(request)
            retrying = tenacity.Retrying(
                retry=tenacity.retry_if_exception_type(Transient),
                wait=_pause,
                stop=tenacity.stop_before_delay(self._retry_for),
                sleep=tenacity.sleep_using_event(request.ended),
                reraise=True,
            )
            try:
                return retrying(lambda: self._attempt(request, work))
            except Transient as error:
                self._run_out(request, error.failure)
                raise _unavailable(error.failure.reason) from None

    def require_up(self) -> None:
        """Sends nothing while all is well."""
        with self._track(Request(self._key, self._timeout)) as request:
            self._admit(request)

    def abandon(self, sequence: int) -> None:
        with self._changed:
            self._abandoned.add(sequence)  # its next request may be about to begin
            for request in self._requests:
                if request.sequence == sequence:
                    heard_at = self._health.heard_at
                    silence = time.monotonic() - max(heard_at, request.began_at)
                    if silence > SUSPICIOUS_SECONDS or (request.has_failed and heard_at < request.began_at):
                        self._health.doubt()
                    request.end(_GIVEN_UP)
            self._changed.notify_all()

    def release(self, sequence: int) -> None:
        self._abandoned.discard(sequence)

    def close(self) -> None:
        with self._changed:
            prober, idle, self._idle = self._health.prober, self._idle, []
            self._health.mark_up()  # the next use finds out afresh
            for request in self._requests:
                request.end("the member was closed")
        for connection in idle:
            connection.close()
        if prober and prober is not threading.current_thread():
            prober.join(CONNECT_SECONDS)

    @contextlib.contextmanager
    def _track(self, request: Request) -> Iterator[Request]:
        with self._changed:
            self._requests.append(request)
            if request.sequence in self._abandoned:
                request.end(_GIVEN_UP)
        try:
            yield request
        finally:
            with self._changed:
                self._requests.remove(request)
                self._changed.notify_all()

    def _admit(self, request: Request) -> None:
        """Wait for room in the server's cache and for the end of any doubt. Raise if the server is down."""
        health = self._health
        with self._changed:
            self._changed.wait_for(lambda: request.ended.is_set() or self._fits(request))
            _raise_if_ended(request)
            worth_a_glance = health.doubted or (health.failure and not health.failure.silent)
        if worth_a_glance:  # so that the first request after a restart already finds the server
            self._send_probe(min(QUICK_PROBE_SECONDS, self._timeout), request)
        with self._changed:
            self._changed.wait_for(lambda: request.ended.is_set() or not health.doubted)
            _raise_if_ended(request)
            if health.failure:
                raise _unavailable(health.failure.reason)
            request.began_at = time.monotonic()

    def _fits(self, request: Request) -> bool:
        """First come, first served."""
        if self.budget is None or not request.tokens:
            return True
        ahead = sum(other.tokens for other in self._requests[: self._requests.index(request)])
        return not ahead or ahead + request.tokens <= self.budget

    def _attempt(self, request: Request, work: Callable[[Request], T]) -> T:
        check = self._check()
        with self._changed:
            _raise_if_ended(request)
            connection = request.connection = self._idle.pop() if self._idle else self._new_connection()

        def check_connection() -> None:
            if check and not connection.checked:
                check(request)
                connection.checked = True

        answered = True
        try:
            check_connection()
            try:
                result = work(request)
            except EnsembleError:
                check_connection()
                raise
            check_connection()  # httpx reconnects unasked
            return result
        except Transient:
            answered = connection.checked = False  # behind a proxy, a restart breaks no connection
            request.has_failed = True
            if request.ended.is_set():
                raise _unavailable(request.why_ended) from None
            raise
        finally:
            self._put_back(request, connection, answered)

    def _put_back(self, request: Request, connection: Connection, answered: bool) -> None:
        with self._changed:
            request.connection = None
            if connection.is_cut or len(self._idle) >= self._connections:
                connection.close()
            else:
                self._idle.append(connection)
            if answered and not connection.is_cut:
                self._health.mark_up()
                for other in self._requests:
                    if other.is_probe:
                        other.end("the server is up")

    def _run_out(self, request: Request, failure: Failure) -> None:
        """The server is down, unless it has lately answered others. The requests that share this one's wait end too."""
        with self._changed:
            if not request.ended.is_set() and self._health.heard_at < (request.began_at + time.monotonic()) / 2:
                self._health.mark_down(failure)
                for other in self._requests:
                    if other.has_failed or failure.silent:
                        other.end(failure.reason)

    def _send_probe(self, limit: float, waiting: Request | None = None) -> bool:
        if (probe := self._probe()) is None:
            return False
        health = self._health
        with self._track(Request(self._key, limit, waiting.sequence if waiting else None, is_probe=True)) as request:
            try:
                if health.doubted or health.failure:
                    self._attempt(request, probe)
            except Transient as error:
                with self._changed:
                    too_hasty = waiting and error.failure.silent and health.doubted
                    if not (too_hasty or request.ended.is_set()):
                        health.mark_down(error.failure)
            except (MemberError, InvalidInputError):
                pass  # a wrong answer shows a live server, and the next request will report it
        return True

    def _new_connection(self) -> Connection:
        self._tls = self._tls or httpx.create_ssl_context()
        return Connection(self._url, {"Authorization": f"Bearer {self._key}"} if self._key else {}, self._tls)


def _unavailable(reason: str) -> MemberUnavailableError:
    return MemberUnavailableError(f"the server is unavailable ({reason})")


def _raise_if_ended(request: Request) -> None:
    if request.ended.is_set():
        raise _unavailable(request.why_ended)


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return _backoff(state) + (error.failure.retry_after if isinstance(error, Transient) else 0.0)
