"""One kept-alive HTTP connection, which another thread can cut."""

import contextlib
import socket
import ssl
import threading
import time
from collections.abc import Mapping
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from ensembles.errors import MemberError

LARGEST_REPLY = 16 * 2**20
CONNECT_SECONDS = 5.0


class Connection:
    """httpx does not say which socket of its pool a request is on, so each connection is a pool of one."""

    def __init__(self, url: str, headers: dict[str, str], tls: ssl.SSLContext) -> None:
        self.checked = False
        """Whether the server at the other end is known to be the right one. Connecting anew clears it."""
        self.is_cut = False
        self._client = httpx.Client(base_url=url, headers=headers, verify=tls)
        self._socket: socket.socket | None = None

    def exchange(self, path: str, body: dict[str, Any] | None, timeout: float) -> tuple[httpx.Response, bytes]:
        """POST `body`, or GET without one. httpx limits each read; here `timeout` limits them all together."""
        timer = threading.Timer(timeout, self.cut)
        timer.daemon = True
        timer.start()
        try:
            reply = self._exchange(path, body, httpx.Timeout(timeout, connect=min(timeout, CONNECT_SECONDS)))
            if not self.is_cut:  # a cut can pass for the end of a body
                return reply
        except httpx.RequestError:
            if not self.is_cut:
                raise
        finally:
            timer.cancel()
        raise httpx.ReadTimeout(f"no whole reply from {path} within {timeout:g} seconds")

    def cut(self) -> None:
        """Closing would not wake a thread that is reading. A TLS socket's own shutdown would first stop encrypting."""
        self.is_cut = True
        if self._socket:
            with contextlib.suppress(OSError):
                socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        self._client.close()

    def _exchange(self, path: str, body: dict[str, Any] | None, limits: httpx.Timeout) -> tuple[httpx.Response, bytes]:
        method, content = "GET" if body is None else "POST", bytearray()
        with self._client.stream(method, path, json=body, timeout=limits, extensions={"trace": self._note}) as response:
            for chunk in response.iter_bytes():
                content += chunk
                if len(content) > LARGEST_REPLY:
                    if response.is_success:
                        raise MemberError(f"its reply from {path} is larger than {LARGEST_REPLY >> 20} MiB")
                    break
        return response, bytes(content)

    def _note(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith((".connect_tcp.complete", ".start_tls.complete")):
            self._socket, self.checked = info["return_value"].get_extra_info("socket"), False
            if self.is_cut:
                self.cut()


def retry_after(headers: Mapping[str, str]) -> float:
    """The header gives seconds or a date."""
    value = headers.get("retry-after", "0")
    with contextlib.suppress(ValueError):
        return max(0.0, float(value))
    with contextlib.suppress(ValueError):
        return max(0.0, parsedate_to_datetime(value).timestamp() - time.time())
    return 0.0
