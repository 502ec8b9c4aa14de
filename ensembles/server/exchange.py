"""One request's choices, written together for as long as its client listens."""

import asyncio
import json
import time
from collections.abc import Iterable, Sequence
from dataclasses import replace

from fastapi import Response
from fastapi.responses import JSONResponse
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from ensembles.chat.messages import Prompt
from ensembles.errors import IncompleteOutputError, LowConfidenceError
from ensembles.options import CallKeywords
from ensembles.reply import Chunk, Usage
from ensembles.server.bodies import Body, CompletionBody
from ensembles.server.errors import ApiError, api_error
from ensembles.server.metrics import ModelMetrics
from ensembles.server.served import Ending, Served
from ensembles.server.shapes import Shape

# For clients that drop the fields that they do not know, as LangChain's does.
EXTRA_HEADERS = {
    "agreement": "x-ensembles-agreement",
    "confidence": "x-ensembles-confidence",
    "calibrated": "x-ensembles-calibrated",
    "informed": "x-ensembles-informed",
    "cost": "x-ensembles-cost",
    "decided_by": "x-ensembles-decided-by",
}
_STREAM_HEADERS = {
    "content-type": "text/event-stream; charset=utf-8",
    "cache-control": "no-cache",
    "x-accel-buffering": "no",  # or nginx would hold the events back
}


class Exchange(Response):
    """A stream begins only with its first text, so that an error before then still has its status."""

    def __init__(
        self,
        served: Served,
        body: Body,
        prompts: Sequence[Prompt],
        options: CallKeywords,
        shape: Shape,
        metrics: ModelMetrics,
        closing: asyncio.Event,
    ) -> None:
        super().__init__()
        self._served, self._asked, self._options, self._shape = served, body, options, shape
        self._prompts = [prompt for prompt in prompts for _ in range(body.n)]
        self._metrics, self._closing = metrics, closing
        self._arrived = time.monotonic()
        self._begun = False
        self._extra_headers: dict[str, str] = {}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            await self._respond_while_wanted(scope, receive, send)
        except ClientDisconnect:
            raise
        except Exception as cause:
            if isinstance(cause, LowConfidenceError):
                self._metrics.chosen(self._served.extras(cause.decision))
            error = api_error(cause, self._served.members)
            if not self._begun:
                raise error from None
            self._metrics.requests.labels(error.status).inc()
            await send({"type": "http.response.body", "body": self._shape.failure(error)})

    async def _respond_while_wanted(self, scope: Scope, receive: Receive, send: Send) -> None:
        work = asyncio.create_task(self._respond(scope, receive, send))
        closing = asyncio.create_task(self._closing.wait())
        tasks = [work, closing, asyncio.create_task(_hang_up(receive))]
        try:
            done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)
        if work in done:
            return work.result()
        if closing in done:
            raise ApiError(503, "shutting_down", "The server is shutting down. Retry.")
        raise ClientDisconnect

    async def _respond(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(self._choose(index, send)) for index in range(len(self._prompts))]
        except ExceptionGroup as errors:
            raise errors.exceptions[0] from errors.exceptions[0].__cause__
        choices = [task.result() for task in tasks]
        usages = [self._usage(*choice) for choice in choices]
        read = sum(usage.input_tokens for usage in usages[:: self._asked.n])  # each prompt once
        usage = replace(sum(usages, Usage()), input_tokens=read)
        self._metrics.answered(time.monotonic() - self._arrived, usage)
        if self._asked.stream:
            await send({"type": "http.response.body", "body": b"".join(self._shape.end(usage))})
        else:
            await JSONResponse(self._shape.whole(choices, usage), headers=self._extra_headers)(scope, receive, send)

    def _usage(self, said: Chunk, ending: Ending) -> Usage:
        """A provider counts its own reasoning."""
        if ending.usage.reasoning_tokens or not (said.reasoning and self._served.members):
            return ending.usage
        tokens = self._served.members[0].vocabulary.encode_literal(said.reasoning)
        return replace(ending.usage, reasoning_tokens=min(len(tokens), ending.usage.output_tokens))

    async def _choose(self, index: int, send: Send) -> tuple[Chunk, Ending]:
        prompt, options, said = self._prompts[index], self._options, list[Chunk]()
        if "seed" in options:  # or all n would be the same
            options = options | {"seed": options["seed"] + index % self._asked.n}
        echo = str(prompt) if isinstance(self._asked, CompletionBody) and self._asked.echo else ""

        async def emit(chunk: Chunk) -> None:
            first = not said
            if first:
                self._metrics.first_text.observe(time.monotonic() - self._arrived)
            said.append(chunk := Chunk(echo * first + chunk.text, chunk.reasoning))
            if self._asked.stream and (chunk.text or chunk.reasoning):
                await self._stream(send, self._shape.piece(index, chunk))

        try:
            ending = await self._served.answer(prompt, options, emit)
        except IncompleteOutputError as error:  # OpenAI hands over what there is
            ending = self._served.cut_off(error.usage)
        if len(self._prompts) == 1:
            self._extra_headers = _headers_for(ending)
        await emit(ending.held)
        self._metrics.chosen(ending.extras)
        if self._asked.stream:
            await self._stream(send, self._shape.closing(index, ending))
        return Chunk("".join(chunk.text for chunk in said), "".join(chunk.reasoning for chunk in said)), ending

    async def _stream(self, send: Send, events: Iterable[bytes]) -> None:
        opening = b""
        if not self._begun:
            self._begun = True
            headers = Headers(_STREAM_HEADERS | self._extra_headers)
            await send({"type": "http.response.start", "status": 200, "headers": headers.raw})
            opening = b"".join(self._shape.opening(len(self._prompts)))
        await send({"type": "http.response.body", "body": opening + b"".join(events), "more_body": True})
        await asyncio.sleep(0)  # sending need not yield, and only then does the loop learn that the client has left


def _headers_for(ending: Ending) -> dict[str, str]:
    headers = {}
    for name, header in EXTRA_HEADERS.items():
        value = ending.extras.get(name)
        if value is not None:
            headers[header] = value if isinstance(value, str) else json.dumps(value)
    return headers


async def _hang_up(receive: Receive) -> None:
    while (await receive())["type"] != "http.disconnect":
        pass
