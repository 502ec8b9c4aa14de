"""The pair in transformers against stock `generate` on its slower member, in that member's fastest dtype.

python -m benchmarks.speed [prefill single batch operations prefix pedal overhead levers] [--repeats N] [-m A -m B]
"""

import argparse
import contextlib
import time
from functools import partial

import torch
import transformers

from benchmarks import prompts
from benchmarks.harness import SETTINGS, cold, forget_prefixes, processor, report, seconds
from benchmarks.levers import levers
from benchmarks.stock import Stock
from ensembles import PToco
from ensembles.members import HuggingFaceMember
from ensembles.scoring.text import read_number
from langchain_ensembles import ChatPToco, PedalChain
from tests.support.operations import operations as operations_of

PAIR = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
LONG_ANSWER = 128


def settings(ensemble):
    for name, options in SETTINGS.items():
        with PToco([HuggingFaceMember(member.name, **options) for member in ensemble.members]) as pair:
            pair.generate(prompts.RAG[0], max_tokens=2)
            yield name, pair


def prefill(ensemble, stock, repeats):
    prompt = long_prompt(ensemble, 1000)
    stock.choose([prompt], [""])
    for name, pair in settings(ensemble):
        read = partial(pair.generate, prompt, max_tokens=1)
        turns = [(cold(pair, read)[1], stock.seconds([prompt], [""])) for _ in range(2 * repeats)]
        report(f"prefill of 1,000 tokens, {name}", turns, None if name == "default" else 1.5)


def operations(ensemble, stock, repeats):
    """Of a pass that is not recorded. The prompts have 64 different starts, and mixed lengths."""
    for name in stock.names:
        with PToco([HuggingFaceMember(name, capture=False)]) as alone:
            texts = [alone.tokenize(f"{n}. {prompt}") for n, prompt in enumerate(prompts.MIXED * 4)]
            many, one = (operations_of(alone.members[0], own).total() for own in (texts, texts[:1]))
        report(f"operations, 64 / 1, {name.split('/')[-1]}", [(many, one)], 1.2)


def single(ensemble, stock, repeats):
    stock.choose(prompts.PROSE[:1], prompts.PROSE[:1])
    for kind, texts in prompts.KINDS.items():
        turns, lengths = [], []
        for prompt in texts * repeats:
            reply, ours = cold(ensemble, partial(ensemble.generate, prompt, max_tokens=LONG_ANSWER))
            turns.append((ours, stock.seconds([prompt], [reply.text])))
            lengths.append(reply.usage.output_tokens)
        report(f"{kind}, {min(lengths)} to {max(lengths)} tokens", turns)


def batch(ensemble, stock, repeats):
    stock.choose(prompts.MIXED, prompts.SHORT)
    for name, pair in settings(ensemble):
        turns = []
        for _ in range(repeats):
            replies, ours = cold(pair, partial(pair.generate_many, prompts.MIXED, max_tokens=96))
            turns.append((ours, stock.seconds(prompts.MIXED, [reply.text for reply in replies])))
        report(f"16 requests, {name}", turns)


def long_prompt(ensemble, tokens):
    vocabulary = ensemble.members[0].vocabulary
    text = "\n".join(f"Copy {n}. {prompts.PASSAGE}" for n in range(tokens // 100))
    return vocabulary.spell(vocabulary.encode_literal(text)[:tokens]).decode()


def prefix(ensemble, stock, repeats):
    def first_text(question):
        with contextlib.closing(ensemble.stream(f"{long_prompt(ensemble, 1000)}\n\n{question}")) as stream:
            return seconds(lambda: next(stream))

    turns = []
    for _ in range(repeats):
        forget_prefixes(ensemble)
        unseen = first_text("Who designed the bridge?")
        time.sleep(0.5)  # lets the pass that was under way end
        turns.append((first_text("When do the inspectors close it?"), unseen))
    report("first text, 1,000 tokens seen / unseen", turns, 0.1)


def pedal(ensemble, stock, repeats):
    stock.choose(prompts.PROSE[:1], prompts.PROSE[:1])
    alone = PToco([member for member in ensemble.members if member.name == stock.name])
    for early_stop in (False, True):
        llm = ChatPToco(ensemble=alone, max_tokens=LONG_ANSWER)
        chain = PedalChain(llm, prompts.EXAMPLES, extract_answer=read_number, early_stop=early_stop)
        turns = []
        for question in prompts.QUESTIONS * repeats:
            forget_prefixes(alone)
            PedalChain(llm.bind(max_tokens=1), prompts.EXAMPLES).invoke("Is this a warm-up?")
            start = time.perf_counter()
            candidate = chain.invoke(question).response_metadata["pedal"]["candidates"][0]
            ours, layout = time.perf_counter() - start, chain.pedal.layout
            prompt = layout.prompts.candidate(layout.sets[0], {"question": question})
            turns.append((ours, stock.seconds([prompt], [candidate])))
        report(f"PEDAL 3 x 3, warm{', early_stop' * early_stop}", turns)


@contextlib.contextmanager
def forward_passes(ensemble):
    """Collects when each member's forward passes start (+1) and end (-1)."""
    events, hooks = [], []
    for member in ensemble.members:
        model = member._runner.model
        hooks.append(model.register_forward_pre_hook(lambda *_: events.append((time.perf_counter(), 1))))
        hooks.append(model.register_forward_hook(lambda *_: events.append((time.perf_counter(), -1))))
    yield events
    for hook in hooks:
        hook.remove()


def time_in_passes(events):
    total = running = 0
    for moment, change in sorted(events):
        total -= moment * (running == 0)
        running += change
        total += moment * (running == 0)
    return total


def overhead(ensemble, stock, repeats):
    shares, per_round, with_start = [], [], []
    for _ in range(repeats):
        between, outside = {}, {}
        for length in (200, 2000):
            prompt = f"{long_prompt(ensemble, length)}\n\nNow ignore that. {prompts.PROSE[0]}"
            ensemble.generate(prompt, max_tokens=1)  # prefill would flatter the share
            with forward_passes(ensemble) as events:
                start = time.perf_counter()
                rounds = len(ensemble.generate(prompt, max_tokens=LONG_ANSWER, trace=True).trace)
                end = time.perf_counter()
            shares.append((end - start - time_in_passes(events), end - start))
            outside[length] = shares[-1][0] / rounds
            # From the first pass on: tokenizing the prompt and finding its cached prefix happen once, not each round.
            between[length] = (end - min(events)[0] - time_in_passes(events)) / rounds
        per_round.append((between[2000], between[200]))
        with_start.append((outside[2000], outside[200]))
    report("time outside forward passes / all", shares, 0.03)
    report("the same a round, 2,000 / 200 prompt tokens", per_round, 1.5)
    report("the same with the request's start-up spread in", with_start)


USUAL = (prefill, single, batch, operations, prefix)
SCENARIOS = {scenario.__name__: scenario for scenario in (*USUAL, pedal, overhead, levers)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenarios", nargs="*", default=list(SCENARIOS)[: len(USUAL)], help=", ".join(SCENARIOS))
    parser.add_argument("--repeats", type=int, default=2)
    parser.add_argument("-m", "--model", action="append")
    arguments = parser.parse_args()
    chosen = [SCENARIOS[name] for name in arguments.scenarios]
    with PToco(arguments.model or PAIR) as ensemble:
        ensemble.generate("Hello", max_tokens=2)
        stock = Stock([member.name for member in ensemble.members], ensemble.members[0].device)
        print(f"{processor()}, {torch.get_num_threads()} threads, {ensemble.members[0].device}")
        print(f"torch {torch.__version__}, transformers {transformers.__version__}")
        print("Median seconds, ours / baseline = median ratio (lowest to highest)")
        for scenario in chosen:
            scenario(ensemble, stock, arguments.repeats)


if __name__ == "__main__":
    main()
