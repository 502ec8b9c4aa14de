"""Cut a bill: `fit` finds the cheapest stages that stay within a point of the dear model.

It needs no key and no download, since the four models are made up: each works out a bill, and slips now and then.
Put names such as "openai:gpt-4o-mini" in their place, and leave out `prices`.
"""

import random
import re

from ensembles import Pedal


def made_up(name, slips, wording):
    def model(messages):
        count, price = map(int, re.findall(r"\d+", messages[-1]["content"]))
        chance = random.Random(f"{name} {count} {price}")
        total = count * price + (chance.choice([-10, -1, 1, 10]) if chance.random() < slips else 0)
        return wording.format(count=count, price=price, total=total)

    model.__name__ = name
    return model


cheap = [
    made_up("tiny", 0.15, "{count} times {price} is {total}. The answer is {total}."),
    made_up("flash", 0.12, '{{"reasoning": "Each of the {count} costs {price}.", "answer": "${total}"}}'),
    made_up("mini", 0.10, "We multiply {price} by {count}, which gives \\boxed{{{total}}}."),
]
dear = made_up("large", 0.01, "The bill is {count} * ${price}.\n\n**Final answer: ${total}**")
dollars = {"tiny": 0.05, "flash": 0.1, "mini": 0.15, "large": 3}  # for a million tokens read; writing costs four times
prices = {name: {"input": price, "output": 4 * price} for name, price in dollars.items()}

rows = [
    {"question": f"What do {count} tickets cost, at ${price} each?", "answer": str(count * price)}
    for count in range(2, 22)
    for price in range(31, 46)
]
cascade = Pedal(cheap, escalate_to=dear, prices=prices).fit(rows, max_loss=0.01)
print(cascade.report["verdict"])
for stage in cascade.report["stages"]:
    print(f"  {stage['needed']} of {stage['models']} must agree")

decision = cascade.ask("What do 40 tickets cost, at $12 each?")
print(f"{decision.text!r}, from {[call.model for call in decision.calls]}, for ${decision.cost:.6f}")
