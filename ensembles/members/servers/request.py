"""One request to a server: its JSON exchanges, and which of their failures are worth another try."""

import json
import math
import threading
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any

import httpx

from ensembles.errors import MemberError
from ensembles.members.servers.connection import Connection, retry_after
from ensembles.members.servers.health import Failure
from ensembles.members.servers.quoting import quote


class Refusal(MemberError):
    """A reply that trying again would not change."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


class Transient(Exception):
    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.reason)
        self.failure = failure


@dataclass(eq=False)
class Request:
    key: str = field(repr=False)
    timeout: float
    sequence: int | None = None
    tokens: int = 0
    """How much of the server's cache it takes."""
    is_probe: bool = False
    began_at: float = math.inf
    has_failed: bool = False
    connection: Connection | None = None
    ended: threading.Event = field(default_factory=threading.Event)
    why_ended: str = ""

    def end(self, why: str) -> None:
        """From any thread. Its own then wakes, from the socket or from a pause."""
        self.why_ended = why
        self.ended.set()
        if self.connection:
            self.connection.cut()

    def send(self, path: str, body: dict[str, Any] | None = None, *, final: Collection[str] = ()) -> Any:
        """POST `body`, or GET without one. An error that mentions any of `final` is a refusal, whatever its status."""
        assert self.connection
        try:
            response, content = self.connection.exchange(path, body, self.timeout)
        except httpx.RequestError as error:
            silent = isinstance(error, httpx.TimeoutException)
            raise Transient(Failure(self.quote(f"{type(error).__name__}: {error}"), silent)) from None
        if response.is_success:
            try:
                return json.loads(content)
            except (ValueError, RecursionError):
                raise MemberError(f"its reply from {path} is malformed or empty: {self.quote(content)}") from None
        status = response.status_code
        described = f"HTTP {status} from {path}: {self.quote(content)}"
        if (status in (408, 429) or response.is_server_error) and not any(words in described for words in final):
            raise Transient(Failure(described, retry_after=retry_after(response.headers)))
        if status == 401 and not self.key:
            described += ". No API key was set in this process; pickles and ensemble files carry none."
        raise Refusal(described, status)

    def quote(self, said: str | bytes) -> str:
        return quote(said if isinstance(said, str) else said.decode(errors="replace"), self.key)
