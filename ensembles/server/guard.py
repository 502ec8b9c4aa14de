"""Who may use the server: the names that it answers to, its key, and the web pages that may call it."""

import ipaddress
import re
import secrets
import socket
from typing import Annotated

from fastapi import Request
from pydantic import AfterValidator

from ensembles.errors import InvalidInputError
from ensembles.server.errors import ApiError

ANY = "*"
_NAME = r"[\w.-]+|\[[0-9a-f:.]+\]"
_USUAL_PORTS = {"http": ":80", "https": ":443"}


def _host_name(given: str) -> str:
    if given != ANY and not re.fullmatch(_NAME, given.lower()):
        raise ValueError("a host is a name such as llm.example.com, with no scheme or port")
    return given.lower()


def _origin(given: str) -> str:
    """As a browser sends it, which is not always how its address bar shows it."""
    if given == ANY:
        return given
    parts = re.fullmatch(rf"([a-z][a-z0-9+.-]*)://({_NAME})(:\d+)?/?", given.lower())
    if not parts:
        raise ValueError("an origin is a scheme, a host and any port, such as http://localhost:3000")
    scheme, host, port = parts.groups("")
    return f"{scheme}://{host}" if port == _USUAL_PORTS.get(scheme) else f"{scheme}://{host}{port}"


HostName = Annotated[str, AfterValidator(_host_name)]
Origin = Annotated[str, AfterValidator(_origin)]


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"


def is_public(host: str) -> bool:
    """Whether other machines could reach a server that listens there. An empty host is every address."""
    try:
        found = socket.getaddrinfo(host or None, 0, flags=socket.AI_PASSIVE)
    except (OSError, UnicodeError) as error:
        raise InvalidInputError(f"Cannot listen on {host!r}: {error}.") from None
    return not all(is_loopback(str(address[0])) for *_, address in found)


def require_host(request: Request, allowed: list[str]) -> None:
    """A web page can point its own name at its visitor's machine (DNS rebinding). Only `Host` gives that away."""
    host = re.sub(r":\d*$", "", request.headers.get("host", "localhost").lower())
    if not (is_loopback(host) or host in allowed or ANY in allowed):
        message = f"This server does not answer to the name {host[:80]!r}. List it with --allow-host."
        raise ApiError(403, "host_not_allowed", message)


def require_key(request: Request, key: str) -> None:
    scheme, _, given = request.headers.get("authorization", "").partition(" ")
    if not (scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), key.encode())):
        raise ApiError(401, "invalid_api_key", "Send this server's API key, as Authorization: Bearer KEY.")
