"""What wrapping a lone hosted model costs: processor time for a call, and the wait for its first chunk.

Each framework's real OpenAI wrapper is timed alone and wrapped, in turns. Its provider is a transport in this process
that answers at once, so the difference is all ours.
"""

import argparse
import asyncio
import json
import math
import statistics
import time

import httpx
from langchain_openai import ChatOpenAI
from llama_index.core.llms import ChatMessage
from llama_index.llms.openai import OpenAI

from benchmarks.harness import processor
from langchain_ensembles import ChatPedal
from llama_index.llms.ensembles import PedalLLM

TARGET = 3  # milliseconds
SENTENCE = "Refunds are issued within 14 days of receiving the returned item. "


def provider(words):
    tokens = [f" {word}" for word in (SENTENCE * words).split()[:words]]
    entries = [
        {"token": one, "logprob": math.log(0.9), "bytes": list(one.encode()), "top_logprobs": []} for one in tokens
    ]
    reply = {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4o-mini"}
    usage = {"prompt_tokens": 9, "completion_tokens": words, "total_tokens": 9 + words}

    def whole(logprobs):
        choice = {"index": 0, "message": {"role": "assistant", "content": "".join(tokens)}, "finish_reason": "stop"}
        return json.dumps(
            {**reply, "usage": usage, "choices": [{**choice, "logprobs": {"content": entries} if logprobs else None}]}
        )

    def events(logprobs):
        choices = [
            {
                "index": 0,
                "delta": {"role": "assistant", "content": one["token"]},
                "logprobs": {"content": [one]} if logprobs else None,
            }
            for one in entries
        ]
        choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
        return [f"data: {json.dumps({**reply, 'choices': [one]})}\n\n".encode() for one in choices]

    bodies = {(False, asked): whole(asked) for asked in (False, True)}
    bodies |= {(True, asked): b"".join(events(asked)) for asked in (False, True)}

    def respond(request):
        body = json.loads(request.content)
        kind = "text/event-stream" if body.get("stream") else "application/json"
        content = bodies[bool(body.get("stream")), bool(body.get("logprobs"))]
        return httpx.Response(200, content=content, headers={"content-type": kind})

    transport = httpx.MockTransport(respond)
    return httpx.Client(transport=transport), httpx.AsyncClient(transport=transport)


def processor_time(work):
    start = time.process_time()
    work()
    return time.process_time() - start


def first_chunk(stream, clock):
    start = clock()
    chunks = stream()
    next(chunks)
    waited = clock() - start
    list(chunks)
    return waited


def compare(name, measure, alone, wrapped, turns):
    pairs = [(measure(alone) * 1000, measure(wrapped) * 1000) for _ in range(turns + 5)][5:]
    low, added, high = statistics.quantiles([ours - own for own, ours in pairs], n=4)
    own = statistics.median(own for own, _ in pairs)
    verdict = "met" if added <= TARGET else "MISSED"
    print(f"{name:<34}alone {own:6.2f} ms, wrapped {added:+6.2f} ms ({low:+.2f} to {high:+.2f})  {verdict}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=200)
    parser.add_argument("--words", type=int, default=30, help="in the reply")
    parser.add_argument("--history", type=int, default=1, help="exchanges before the question")
    parser.add_argument("--busy", action="store_true", help="time the first chunk in processor time, on a busy machine")
    arguments = parser.parse_args()
    clock = time.process_time if arguments.busy else time.perf_counter
    client, async_client = provider(arguments.words)
    shared = {"model": "gpt-4o-mini", "api_key": "unused", "http_client": client}
    chat, llm = ChatOpenAI(http_async_client=async_client, **shared), OpenAI(async_http_client=async_client, **shared)
    earlier = [("user", SENTENCE), ("assistant", SENTENCE * 3)] * arguments.history
    turns = [("system", "Be brief."), *earlier, ("user", "When is my refund due?")]
    messages = [ChatMessage(text, role=role) for role, text in turns]
    run = asyncio.new_event_loop().run_until_complete
    print(processor())
    for name, measure in {
        "invoke": lambda model: processor_time(lambda: model.invoke(turns)),
        "ainvoke": lambda model: processor_time(lambda: run(model.ainvoke(turns))),
        "first chunk": lambda model: first_chunk(lambda: model.stream(turns), clock),
    }.items():
        compare(f"ChatPedal, {name}", measure, chat, ChatPedal([chat]), arguments.turns)
    for name, measure in {
        "chat": lambda model: processor_time(lambda: model.chat(messages)),
        "achat": lambda model: processor_time(lambda: run(model.achat(messages))),
        "first chunk": lambda model: first_chunk(lambda: model.stream_chat(messages), clock),
    }.items():
        compare(f"PedalLLM, {name}", measure, llm, PedalLLM([llm]), arguments.turns)


if __name__ == "__main__":
    main()
