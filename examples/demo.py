"""`make demo`: each member's answer beside PToco's, and then PEDAL with its candidates."""

import re

from ensembles import PToco
from langchain_ensembles import PedalChain, PTocoLLM

MODELS = ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"]
ensemble = PToco(MODELS).load()  # now, so that progress bars do not break up the answers


def compare(prompt, **options):
    for index, name in enumerate(MODELS):
        print(f"  {name:<37}{ensemble.subset([index]).generate(prompt, **options).text.strip()}")
    print(f"  {'PToco, streamed':<37}", end="")
    for position, text in enumerate(PTocoLLM(ensemble=ensemble, **options).stream(prompt)):
        print(text if position else text.lstrip(), end="", flush=True)
    print()


def last_number(text):
    numbers = re.findall(r"\d+", text)
    return numbers[-1] if numbers else None


print("\nPToco: the models vote on every token.\n")
question = "Why is the sky blue? Answer in one sentence."
print(question)
compare(question, max_tokens=60)

shots = "".join(f"Q: What is {a} + {b}?\nA: {a + b}\n\n" for a, b in [(2841, 5307), (7192, 1658), (4476, 9023)])
for a, b in [(9376, 8961), (6409, 8735)]:
    print(f"\nWhat is {a} + {b}? (It is {a + b}.)")
    compare(f"{shots}Q: What is {a} + {b}?\nA:", raw=True, stop="\n")

print("\nPEDAL: one model answers under three sets of exemplars, and the commonest answer is kept.\n")
examples = [
    {"question": "Ann has 5 pens and buys 7. How many has she now?", "answer": "5 + 7 = 12 pens."},
    {"question": "Bo had 20 coins and lost 6. How many are left?", "answer": "20 - 6 = 14 coins."},
    {"question": "Four bags hold 8 nuts each. How many nuts is that?", "answer": "4 * 8 = 32 nuts."},
    {"question": "18 cards go to 3 players. How many does each get?", "answer": "18 / 3 = 6 cards."},
    {"question": "Cy has 2 packs of 9 stamps and uses 4. How many remain?", "answer": "2 * 9 - 4 = 14 stamps."},
]
question = "A shop has 5 boxes of 10 pens and sells 20 pens. How many remain?"
granite = PTocoLLM(ensemble=ensemble.subset([1]), max_tokens=80)
reply = PedalChain(granite, examples, extract_answer=last_number).invoke(question)
pedal = reply.response_metadata["pedal"]
print(f"{question} (It is 30.)")
for number, candidate in enumerate(pedal["candidates"], 1):
    print(f"  candidate {number}: {' '.join(candidate.split())}")
print(f"  chosen by {pedal['decided_by']}: {reply.text.strip()}")
print("\nThese questions were picked. To see how often a vote helps, and when it does not, read docs/accuracy.md.")
