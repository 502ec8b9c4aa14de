"""With no labels, take over the tickets that an expensive model need not answer.

The tickets are made from templates, and the teacher is a stand-in that looks up their team. Pass your own model.
"""

import itertools
import random
import tempfile

from ensembles import Pedal

TEMPLATES = {
    "billing": (
        ["I was charged twice for", "send me an invoice for", "my card payment failed for", "the price is wrong on"],
        ["my subscription", "last month's bill", "the annual plan", "this order", "the renewal", "our licences"],
    ),
    "delivery": (
        ["the courier has lost", "I am still waiting for", "tracking shows nothing for", "nobody has delivered"],
        ["my parcel", "the second box", "the new kettle", "a birthday gift", "the express shipment", "our sofa"],
    ),
    "returns": (
        ["I want to send back", "can I exchange", "I need a return label for", "please take back"],
        ["these shoes", "a broken lamp", "the wrong jacket", "an unopened printer", "the scratched table", "a dress"],
    ),
    "account": (
        ["I cannot change", "somebody has altered", "I have forgotten", "help me to reset"],
        ["my password", "the login email", "my user name", "the security code", "my profile", "the recovery phone"],
    ),
}
OPENINGS = ["", "hello there team, ", "sorry to bother you but ", "this is quite urgent: ", "one quick thing please, "]
CLOSINGS = ["", ", thanks a lot", ", so what happens now", " and it is really annoying"]
TEAMS = {
    f"{opening}{problem} {thing}{closing}": team
    for team, (problems, things) in TEMPLATES.items()
    for opening, problem, thing, closing in itertools.product(OPENINGS, problems, things, CLOSINGS)
}


def expensive_model(messages):
    return TEAMS[messages[-1]["content"]]


tickets = random.Random(0).sample(list(TEAMS), 1500)
with (
    tempfile.TemporaryDirectory() as folder,
    Pedal(None, escalate_to=expensive_model, min_accuracy=0.95, learn=folder) as pedal,
):
    for start in range(0, len(tickets), 100):
        decisions = pedal.ask_many(tickets[start : start + 100])
        pedal.learner.wait()  # an app does not wait, but these tickets come far faster than real ones
        local = sum(decision.decided_by == "fitted" for decision in decisions)
        print(f"Tickets {start + 1:>4} to {start + 100:>4}: {local:>3}% answered locally {'#' * (local // 2)}")

    figures = pedal.learner.report()["all"]
    print(f"{figures['local']} calls saved. The teacher agreed on {figures['agreed']} of {figures['checked']} checks.")

    pedal.correct("please take back my password", "account")
    print("After a person's correction:", pedal.ask("please take back my password").text)
