"""JSON over kept-alive HTTP, with retries. The API key lives only here."""

import contextlib
import socket
import threading
import time
import weakref
from email.utils import parsedate_to_datetime
from typing import Any

import httpx
import tenacity

from ensembles.errors import InvalidInputError, MemberError, MemberUnavailableError

_backoff = tenacity.wait_random_exponential(multiplier=0.1, max=2.0)


class Refusal(MemberError):
    """A reply that trying again would not change."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class _Transient(Exception):
    def __init__(self, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.retry_after = retry_after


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
    def __init__(self, url: str, api_key: str | None, *, connections: int, timeout: float, retry_for: float) -> None:
        self._api_key = (api_key or "").strip()
        if not (self._api_key.isascii() and self._api_key.isprintable()):
            raise InvalidInputError("The API key holds characters that an HTTP header cannot.")
        self._url = url
        self._limits = httpx.Limits(max_connections=None, max_keepalive_connections=connections)
        self._timeout = httpx.Timeout(timeout, connect=min(timeout, 5.0))
        self._retry_for = retry_for
        self._lock = threading.Lock()
        self._session: tuple[httpx.Client, threading.Event] | None = None
        self._sockets: weakref.WeakSet[socket.socket] = weakref.WeakSet()

    def call(self, path: str, body: dict[str, Any] | None = None, *, final: str | None = None) -> Any:
        """POST `body`, or GET without one. An error that mentions `final` is not retried, whatever its status."""
        client, closed = self._open()
        retrying = tenacity.Retrying(
            retry=tenacity.retry_if_exception_type(_Transient),
            wait=_pause,
            stop=tenacity.stop_before_delay(self._retry_for) | tenacity.stop_when_event_set(closed),
            sleep=tenacity.sleep_using_event(closed),
            reraise=True,
        )
        try:
            return retrying(self._send, client, path, body, final)
        except _Transient as error:
            raise MemberUnavailableError(f"the server is unavailable ({error})") from None

    def close(self) -> None:
        with self._lock:
            session, self._session = self._session, None
            sockets = list(self._sockets)
        if session:
            client, closed = session
            closed.set()
            for open_socket in sockets:  # closing alone would not wake a thread that is reading
                with contextlib.suppress(OSError):
                    open_socket.shutdown(socket.SHUT_RDWR)
            client.close()

    def _open(self) -> tuple[httpx.Client, threading.Event]:
        with self._lock:
            if self._session is None:
                headers = {"Authorization": f"Bearer {self._api_key}"} if self._api_key else {}
                client = httpx.Client(base_url=self._url, headers=headers, limits=self._limits, timeout=self._timeout)
                self._session = client, threading.Event()
            return self._session

    def _note_socket(self, event: str, info: dict[str, Any]) -> None:
        if event in ("connection.connect_tcp.complete", "connection.start_tls.complete"):
            with self._lock:
                self._sockets.add(info["return_value"].get_extra_info("socket"))

    def _send(self, client: httpx.Client, path: str, body: dict[str, Any] | None, final: str | None) -> Any:
        if client.is_closed:
            raise _Transient("the member was closed")
        try:
            method = "GET" if body is None else "POST"
            response = client.request(method, path, json=body, extensions={"trace": self._note_socket})
        except httpx.TransportError as error:
            raise _Transient(self._redact(repr(error))) from None
        if not response.is_success:
            described = f"HTTP {response.status_code} from {path}: {self._redact(response.text)[:500]}"
            transient = response.status_code in (408, 429) or response.is_server_error
            if transient and not (final and final in described):
                raise _Transient(described, _retry_after(response))
            if response.status_code == 401 and not self._api_key:
                described += ". No API key was set in this process; pickles and ensemble files carry none."
            raise Refusal(described, response.status_code)
        return response.json()

    def _redact(self, text: str) -> str:
        return text.replace(self._api_key, "[API key]") if self._api_key else text


def _pause(state: tenacity.RetryCallState) -> float:
    error = state.outcome and state.outcome.exception()
    return _backoff(state) + (error.retry_after if isinstance(error, _Transient) else 0.0)


def _retry_after(response: httpx.Response) -> float:
    """The header gives seconds or a date."""
    value = response.headers.get("Retry-After", "0")
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
