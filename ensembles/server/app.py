"""The routes, and the guard around them that checks the key and words every error."""

import asyncio
import secrets
import time

from fastapi import FastAPI, Request, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ensembles.errors import LowConfidenceError
from ensembles.options import Options
from ensembles.pedal.ensemble import Pedal
from ensembles.ptoco.ensemble import PToco
from ensembles.server.bodies import Body, ChatBody, CompletionBody
from ensembles.server.errors import ApiError, api_error
from ensembles.server.exchange import Exchange
from ensembles.server.metrics import Metrics
from ensembles.server.served import ServedPedal, ServedPToco
from ensembles.server.shapes import ChatShape, CompletionShape, Json, Shape, event

MAX_BODY = 4 * 2**20
HUNG_UP = 499  # as nginx counts it


class Settings(Options):
    name: str | None = Field(min_length=1)
    """Without one, a request may call the model anything."""
    api_key: str | None
    max_tokens: int = Field(ge=1)
    timeout: float | None = Field(gt=0)
    grace: float = Field(ge=0)


class Service:
    def __init__(self, ensemble: PToco | Pedal, settings: Settings) -> None:
        self.loaded = False
        self.closing = asyncio.Event()
        """Ends the requests that are still running."""
        self._served = ServedPedal(ensemble) if isinstance(ensemble, Pedal) else ServedPToco(ensemble)
        self._settings, self._metrics = settings, Metrics(self._served.members)
        self._name = settings.name or "ensemble"
        self._card = {"id": self._name, "object": "model", "created": int(time.time()), "owned_by": "llm-ensembles"}

        self.app = app = FastAPI(openapi_url=None, exception_handlers={HTTPException: _no_such_route})
        app.add_middleware(self._guarded)
        app.post("/v1/chat/completions")(self.chat)
        app.post("/v1/completions")(self.complete)
        app.get("/v1/models")(self.models)
        app.get("/v1/models/{name:path}")(self.model)
        app.get("/metrics")(self.metrics)
        app.api_route("/health", methods=["GET", "HEAD"])(self.health)

    async def chat(self, request: Request) -> Response:
        return await self._exchange(request, ChatBody, ChatShape(self._name))

    async def complete(self, request: Request) -> Response:
        return await self._exchange(request, CompletionBody, CompletionShape(self._name))

    async def models(self) -> Json:
        return {"object": "list", "data": [self._card]}

    async def model(self, name: str) -> Json:
        self._require_model(name)
        return self._card

    async def metrics(self) -> Response:
        return Response(self._metrics.page(), media_type=CONTENT_TYPE_LATEST)

    async def health(self) -> Response:
        return JSONResponse({"status": "ok"}) if self.loaded else JSONResponse({"status": "loading"}, 503)

    async def _exchange(self, request: Request, kind: type[Body], shape: Shape) -> Response:
        if not self.loaded:
            raise ApiError(503, "loading", "The models are still loading. Retry shortly.")
        return await asyncio.to_thread(self._prepare, await _read(request), kind, shape)

    def _prepare(self, content: bytes, kind: type[Body], shape: Shape) -> Exchange:
        """Off the event loop, since a long body would hold up every stream."""
        body, settings = kind.read(content), self._settings
        if settings.name and body.model is not None:
            self._require_model(body.model)
        options = self._served.options(body, settings.max_tokens)
        options["timeout"] = settings.timeout
        if options.get("max_tokens", 0) > settings.max_tokens:
            param = "max_completion_tokens" if "max_completion_tokens" in body.model_fields_set else "max_tokens"
            raise ApiError(400, "invalid_value", f"{param} is at most {settings.max_tokens} on this server.", param)
        prompts = body.prompts(self._served.members)
        return Exchange(self._served, body, prompts, options, shape, self._metrics, self.closing)

    def _require_model(self, name: str) -> None:
        if name != self._name:
            raise ApiError(404, "model_not_found", f"The only model here is {self._name!r}.", "model")

    def _require_key(self, request: Request) -> None:
        scheme, _, given = request.headers.get("authorization", "").partition(" ")
        key = self._settings.api_key
        if key and not (scheme.lower() == "bearer" and secrets.compare_digest(given.strip().encode(), key.encode())):
            raise ApiError(401, "invalid_api_key", "Send this server's API key, as Authorization: Bearer KEY.")

    def _guarded(self, app: ASGIApp) -> ASGIApp:
        async def guarded(scope: Scope, receive: Receive, send: Send) -> None:
            begun = False

            async def watched(message: Message) -> None:
                nonlocal begun
                begun = True
                await send(message)

            try:
                if scope["path"] != "/health":
                    self._require_key(Request(scope))
                await app(scope, receive, watched)
            except ClientDisconnect:
                self._metrics.requests.labels(HUNG_UP).inc()
            except Exception as cause:
                error = api_error(cause, self._served.members)
                self._metrics.requests.labels(error.status).inc()
                if isinstance(cause, LowConfidenceError):
                    self._metrics.confidence.observe(cause.decision.confidence)
                if begun:
                    await send({"type": "http.response.body", "body": event(error.body)})
                else:
                    await JSONResponse(error.body, error.status, error.headers)(scope, receive, send)

        return guarded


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
    routes = "POST /v1/chat/completions, POST /v1/completions and GET /v1/models"
    raise ApiError(error.status_code, "unknown_url", f"{error.detail}. This server has {routes}.")
