"""How much running ahead saves when both members are on servers whose every reply takes 20 ms longer.

python -m benchmarks.servers
"""

from benchmarks import prompts
from benchmarks.harness import report
from benchmarks.speed import PAIR
from ensembles import PToco
from ensembles.members import VLLMMember
from tests.support.stand_in import StandIn


def run(servers, prompt):
    before = [server.completions for server in servers]
    with PToco([VLLMMember(s.url, tokenizer=s.member.name) for s in servers]) as ensemble:
        reply = ensemble.generate(prompt, max_tokens=96)
    return reply, [server.completions - count for server, count in zip(servers, before, strict=True)]


def main():
    servers = [StandIn(name, window=2048) for name in PAIR]
    for server in servers:
        server.delay = 0.02
    print("Requests / that member's tokens = median ratio (lowest to highest)")
    for kind, texts in prompts.KINDS.items():
        runs = [run(servers, prompt) for prompt in texts]
        for index, name in enumerate(PAIR):
            turns = [(requests[index], reply.members[index].output_tokens) for reply, requests in runs]
            report(f"{kind}, {name.split('/')[1]}", turns, 0.5)
    for server in servers:
        server.stop()


if __name__ == "__main__":
    main()
