"""What HTTP costs: memory under crowds on tiny models, and 16 clients against the same requests in process. Linux only.

python -m benchmarks.http [--waves N] [--repeats N] [-m MODEL -m MODEL]

The clients are the official one, in a process of their own on this machine.
"""

import argparse
import asyncio
import multiprocessing
import random
from concurrent.futures import ProcessPoolExecutor

import openai

from benchmarks import prompts
from benchmarks.harness import cold, report
from benchmarks.memory import mebibytes, shuffled
from benchmarks.speed import PAIR
from ensembles import PToco
from tests.support.crowd import crowd, endless_pair
from tests.support.fakes import eventually, in_flight
from tests.support.serving import asking, serving

MAX_TOKENS = 48


def memory(clients, waves):
    rng = random.Random(0)
    with endless_pair() as ensemble, serving(ensemble) as api:
        for wave in range(1, waves + 1):
            clients.submit(crowd, api.url, [shuffled(rng, 8) for _ in range(200)]).result()
            eventually(lambda: not in_flight(ensemble))
            left = api.metric("requests_total", status="499")
            print(f"{200 * wave} clients, of which {left:.0f} hung up: {mebibytes('VmRSS')} MiB resident", flush=True)


def in_process(ensemble):
    async def everyone():
        return await asyncio.gather(*(ensemble.agenerate(prompt, max_tokens=MAX_TOKENS) for prompt in prompts.MIXED))

    return [reply.text for reply in asyncio.run(everyone())]


def over_http(url, stream):
    async def ask(client, prompt):
        reply = await client.chat.completions.create(**asking(prompt, max_tokens=MAX_TOKENS, stream=stream))
        if stream:
            return "".join([chunk.choices[0].delta.content or "" async for chunk in reply])
        return reply.choices[0].message.content

    async def everyone():
        async with openai.AsyncOpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0) as client:
            return await asyncio.gather(*(ask(client, prompt) for prompt in prompts.MIXED))

    return asyncio.run(everyone())


def speed(clients, models, repeats):
    with PToco(models) as ensemble, serving(ensemble.load()) as api:
        sides = {
            "whole": lambda: clients.submit(over_http, api.url, False).result(),
            "in process": lambda: in_process(ensemble),
            "streamed": lambda: clients.submit(over_http, api.url, True).result(),
        }
        clients.submit(int).result()  # starts their process
        ensemble.generate_many(prompts.MIXED, max_tokens=2)
        orders = [list(sides)[:: (-1) ** turn] for turn in range(repeats)]
        turns = [{side: cold(ensemble, sides[side]) for side in order} for order in orders]
    print("Median seconds, over HTTP / in process = median ratio (lowest to highest)")
    for side in ("whole", "streamed"):
        report(f"16 clients, {side}", [(turn[side][1], turn["in process"][1]) for turn in turns], 1.1)
        same = [a == b for turn in turns for a, b in zip(turn[side][0], turn["in process"][0], strict=True)]
        print(f"  {sum(same)} of {len(same)} replies are the same")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--waves", type=int, default=8, help="Of 200 clients; 0 for none.")
    parser.add_argument("--repeats", type=int, default=3, help="0 for none.")
    parser.add_argument("-m", "--model", action="append")
    arguments = parser.parse_args()
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as clients:
        memory(clients, arguments.waves)
        if arguments.repeats:
            speed(clients, arguments.model or PAIR, arguments.repeats)


if __name__ == "__main__":
    main()
