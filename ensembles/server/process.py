"""The server's life: bind, load while /health says so, serve, and let requests finish at the end."""

import asyncio
import socket
from collections.abc import Callable

import uvicorn

from ensembles.engine.lane import start_thread
from ensembles.rows.journal import Progress
from ensembles.server.app import Ensembles, Service, Settings
from ensembles.server.guard import is_loopback

PARTING_SECONDS = 2  # after the grace, for telling clients that their requests were ended
KEEP_ALIVE_SECONDS = 75  # longer than clients and proxies keep an idle connection, so that they close it first


class Server(uvicorn.Server):
    def __init__(self, ensembles: Ensembles, settings: Settings, host: str, port: int) -> None:
        self.ensembles, self._grace, self._service = ensembles, settings.grace, Service(ensembles, settings)
        config = uvicorn.Config(
            self._service.app,
            host,
            port,
            lifespan="off",
            ws="none",
            log_level="warning",
            timeout_keep_alive=KEEP_ALIVE_SECONDS,
            timeout_graceful_shutdown=int(settings.grace) + PARTING_SECONDS,
        )
        super().__init__(config)
        self.socket = config.bind_socket()  # a port that is taken shows before minutes of loading
        address, port = self.socket.getsockname()[:2]
        if settings.allow_host or (is_loopback(address) and not settings.api_key):
            self._service.hosts = [host.lower(), *settings.allow_host]
        self.url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"

    def load_and_run(self, progress: Progress, when_loaded: Callable[[], None]) -> None:
        """Until a signal, or until loading fails."""

        def load() -> None:
            try:
                for ensemble in self.ensembles.values():
                    ensemble.load(progress)
            except Exception as error:
                failures.append(error)
                self.should_exit = True
                return
            self._service.loaded = True
            when_loaded()

        failures: list[Exception] = []
        self.socket.listen(self.config.backlog)
        start_thread("loading", load)
        self.run([self.socket])
        if failures:
            raise failures[0]

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(self._grace, self._service.closing.set)
        await super().shutdown(sockets)
