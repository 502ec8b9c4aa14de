"""A local model whose replies are saved, so that a benchmark can be stopped, resumed and replayed without the model."""

import hashlib
import json
import re
import time
from dataclasses import asdict

from benchmarks.tool_calls import read_lines
from ensembles import PToco
from ensembles.backends.calls import Completion
from ensembles.backends.local import Local
from ensembles.chat.messages import read_messages
from ensembles.members import HuggingFaceMember
from ensembles.reply import ToolCall, Usage, call_id

BATCH = 14


class NotRecordedError(Exception):
    pass


class Recorded(Local):
    """After the `deadline`, by `time.monotonic`, a call that was never made raises `NotRecordedError`."""

    def __init__(self, model, path, deadline, max_tokens):
        member = HuggingFaceMember(model, quantization="int8", cache_bytes=4 * 2**30)
        super().__init__(PToco([member]), {"max_tokens": max_tokens})
        self.path, self.deadline = path, deadline
        self.records = {record["key"]: record for record in read_lines(path)}
        self.used = []
        """The record of each call that it has answered."""

    def key(self, call):
        options = self._options(call)
        turns = [without_ids(message) for message in read_messages(call.prompt)]
        asked = [self.name, turns, options.tools or [], options.tool_choice, options.max_tokens]
        asked += [] if options.parallel_tool_calls else ["one call"]
        return hashlib.sha256(json.dumps(asked).encode()).hexdigest()

    def missing(self, calls):
        return list({self.key(call): call for call in calls if self.key(call) not in self.records}.values())

    def ask(self, calls, context):
        missing = self.missing(calls)
        if missing and time.monotonic() > self.deadline:
            raise NotRecordedError
        for start in range(0, len(missing), BATCH):
            self._record(missing[start : start + BATCH])
        records = [self.records[self.key(call)] for call in calls]
        self.used += records
        return [as_result(record) for record in records]

    async def aask(self, calls, context):
        return self.ask(calls, context)

    def _record(self, calls):
        self.ensemble.load()
        tools = calls[0].options.get("tools") or ()
        if len(tools) >= BATCH:  # a whole toolbox is read once and then cached, so that is not timed
            system = [turn for turn in calls[0].prompt if turn["role"] == "system"]
            self.ensemble.generate([*system, {"role": "user", "content": "Hello"}], tools=tools, max_tokens=1)
        started = time.process_time()
        results = super().ask(calls, None)
        seconds = (time.process_time() - started) / len(calls)
        with self.path.open("a") as file:
            for call, result in zip(calls, results, strict=True):
                record = {"key": self.key(call), "seconds": seconds, **self.as_record(result)}
                self.records[record["key"]] = record
                print(json.dumps(record), file=file)

    def as_record(self, result):
        return as_record(result)


class Naming(Recorded):
    """It stops once a tool's name has been written, which halves the time. Its calls have no arguments."""

    def __init__(self, model, path, deadline):
        super().__init__(model, path, deadline, max_tokens=14)
        self.defaults["trace"] = True

    def as_record(self, result):
        if isinstance(result, Exception):
            return as_record(result)
        written = b"".join(one.winner for one in result.original.trace).decode(errors="replace")
        return as_record(result) | {"calls": [[name, {}] for name in re.findall(r'"name": "(\w+)"', written)]}


def without_ids(message):
    """Ids are random, and Granite's template does not show them."""
    turn = {"role": message.role, "content": message.content}
    if message.tool_calls:
        turn["calls"] = [[call.name, call.arguments] for call in message.tool_calls]
    return turn


def as_record(result):
    if isinstance(result, Exception):
        return {"error": repr(result)}
    return {
        "text": result.text,
        "calls": [[call.name, call.arguments] for call in result.tool_calls],
        "finish_reason": result.finish_reason,
        "usage": asdict(result.usage),
        "logprobs": list(result.logprobs),
    }


def as_result(record):
    if "error" in record:
        return RuntimeError(record["error"])
    calls = [ToolCall(call_id(), name, arguments) for name, arguments in record["calls"]]
    usage = Usage(**record["usage"])
    return Completion(record["text"], usage, record["finish_reason"], calls, logprobs=record["logprobs"])
