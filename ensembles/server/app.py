"""The routes, and the layer around them that checks who asks and words every error."""

import asyncio
import time
from collections.abc import Mapping

from fastapi import FastAPI, Request, Response
from fastapi.middleware.cors import CORSMiddleware
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ensembles.options import Options
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco
from ensembles.server.bodies import Body, ChatBody, CompletionBody
from ensembles.server.errors import ApiError, api_error
from ensembles.server.exchange import EXTRA_HEADERS, Exchange
from ensembles.server.guard import HostName, Origin, require_host, require_key
from ensembles.server.metrics import LearningMetrics, Metrics, ModelMetrics
from ensembles.server.responses.body import ResponsesBody
from ensembles.server.responses.shape import ResponseShape
from ensembles.server.served import Served, ServedPedal, ServedPToco
from ensembles.server.shapes import ChatShape, CompletionShape, Json, Shape

MAX_BODY = 4 * 2**20
HUNG_UP = 499  # as nginx counts it

Ensembles = Mapping[str, PToco | Pedal]
"""By the names that clients know them by."""


class Settings(Options):
    any_name: bool
    """Whether a request may call the only model anything."""
    api_key: str | None
    allow_host: list[HostName] = Field(default_factory=list)
    allow_origin: list[Origin] = Field(default_factory=list)
    max_tokens: int = Field(ge=1)
    timeout: float | None = Field(gt=0)
    grace: float = Field(ge=0)


class Service:
    def __init__(self, ensembles: Ensembles, settings: Settings) -> None:
        self.loaded = False
        self.closing = asyncio.Event()
        """Ends the requests that are still running."""
        self.hosts: list[str] | None = None
        """The names that it answers to besides loopback's, or None for any."""
        self._settings, self._started = settings, int(time.time())
        self._served: dict[str, Served] = {
            name: ServedPedal(ensemble) if isinstance(ensemble, Pedal) else ServedPToco(ensemble)
            for name, ensemble in ensembles.items()
        }
        self._metrics = Metrics(self._served)
        self._learning_metrics = LearningMetrics(self._served)
        self._model_metrics = {name: ModelMetrics(self._metrics, name) for name in ensembles}

        self.app = app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _no_such_route})
        app.add_middleware(self._guarded)
        if settings.allow_origin:  # outermost, since a preflight has no key and a page must be able to read errors
            app.add_middleware(
                CORSMiddleware,
                allow_origins=settings.allow_origin,
                allow_methods=["GET", "POST"],
                allow_headers=["*"],
                expose_headers=["retry-after", *EXTRA_HEADERS.values()],
            )
        app.post("/v1/chat/completions")(self.chat)
        app.post("/v1/responses")(self.respond)
        app.post("/v1/completions")(self.complete)
        app.get("/v1/models")(self.models)
        app.get("/v1/models/{name:path}")(self.model)
        app.get("/metrics")(self.metrics)
        app.api_route("/health", methods=["GET", "HEAD"])(self.health)

    async def chat(self, request: Request) -> Response:
        return await self._exchange(request, ChatBody)

    async def respond(self, request: Request) -> Response:
        return await self._exchange(request, ResponsesBody)

    async def complete(self, request: Request) -> Response:
        return await self._exchange(request, CompletionBody)

    async def models(self) -> Json:
        return {"object": "list", "data": [await self.model(name) for name in self._served]}

    async def model(self, name: str) -> Json:
        self._require_model(name)
        return {"id": name, "object": "model", "created": self._started, "owned_by": "llm-ensembles"}

    async def metrics(self) -> Response:
        learned = await asyncio.to_thread(self._learning_metrics.page)
        return Response(self._metrics.page() + learned, media_type=CONTENT_TYPE_LATEST)

    async def health(self) -> Response:
        return JSONResponse({"status": "ok"}) if self.loaded else JSONResponse({"status": "loading"}, 503)

    async def _exchange(self, request: Request, kind: type[Body]) -> Response:
        if not self.loaded:
            raise ApiError(503, "loading", "The models are still loading. Retry shortly.")
        return await asyncio.to_thread(self._prepare, await _read(request), kind)

    def _prepare(self, content: bytes, kind: type[Body]) -> Exchange:
        """Off the event loop, since a long body would hold up every stream."""
        body, settings = kind.read(content), self._settings
        name = self._model_for(body.model)
        served = self._served[name]
        options = served.options(body, settings.max_tokens)
        options["timeout"] = settings.timeout
        if options.get("max_tokens", 0) > settings.max_tokens:
            param = min(body.model_fields_set & {"max_completion_tokens", "max_output_tokens", "max_tokens"})
            raise ApiError(400, "invalid_value", f"{param} is at most {settings.max_tokens} on this server.", param)
        prompts = body.prompts(served.members)
        return Exchange(served, body, prompts, options, _shape(body, name), self._model_metrics[name], self.closing)

    def _model_for(self, asked: str | None) -> str:
        first, *others = self._served
        if not others and (asked is None or self._settings.any_name):
            return first
        if asked is None:
            raise ApiError(400, "invalid_value", f"Name a model. {self._listing()}", "model")
        self._require_model(asked)
        return asked

    def _require_model(self, name: str) -> None:
        if name not in self._served:
            raise ApiError(404, "model_not_found", self._listing(), "model")

    def _listing(self) -> str:
        names = ", ".join(map(repr, self._served))
        return f"The only model here is {names}." if len(self._served) == 1 else f"The models here are {names}."

    def _admit(self, request: Request) -> None:
        if self.hosts is not None:
            require_host(request, self.hosts)
        if self._settings.api_key:
            require_key(request, self._settings.api_key)

    def _guarded(self, app: ASGIApp) -> ASGIApp:
        members = [member for served in self._served.values() for member in served.members]

        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            try:
                if scope["path"] != "/health":
                    self._admit(Request(scope))
                await app(scope, receive, send)
            except ClientDisconnect:
                self._metrics.requests.labels(HUNG_UP).inc()
            except Exception as cause:
                error = api_error(cause, members)
                self._metrics.requests.labels(error.status).inc()
                await JSONResponse(error.body, error.status, error.headers)(scope, receive, send)

        return guarded


def _shape(body: Body, model: str) -> Shape:
    if isinstance(body, ResponsesBody):
        return ResponseShape(model, body)
    kind = ChatShape if isinstance(body, ChatBody) else CompletionShape
    return kind(model, streams_usage=bool(body.stream_options.include_usage))


async def _read(request: Request) -> bytes:
    # A web page can post other types to a server on its visitor's machine without asking.
    if not request.headers.get("content-type", "").lower().startswith("application/json"):
        raise ApiError(400, "invalid_json", "Send the body as Content-Type: application/json.")
    too_large = ApiError(413, "request_too_large", f"The body is larger than {MAX_BODY // 2**20} MiB.")
    if int(request.headers.get("content-length", 0)) > MAX_BODY:
        raise too_large
    content = bytearray()
    async for part in request.stream():
        content += part
        if len(content) > MAX_BODY:
            raise too_large
    return bytes(content)


async def _no_such_route(request: Request, error: HTTPException) -> Response:
    routes = "POST /v1/chat/completions, POST /v1/responses, POST /v1/completions and GET /v1/models"
    raise ApiError(error.status_code, "unknown_url", f"{error.detail}. This server has {routes}.")
