"""From a CSV of labelled tickets to a fitted model in a chain.

The 60 tickets in tickets.csv are model-written and model-labelled. Use a few hundred of your own.
"""

import tempfile
from pathlib import Path

from langchain_core.prompts import PromptTemplate

from ensembles import LowConfidenceError, Pedal
from langchain_ensembles import ChatPedal

pedal = Pedal(
    ["HuggingFaceTB/SmolLM2-360M-Instruct", "ibm-granite/granite-4.0-350m"],
    system="Name the team for the ticket: billing, delivery, returns or account.",
    max_tokens=8,
)
fitted = pedal.fit(Path(__file__).with_name("tickets.csv"))
print(fitted.report["verdict"])

with tempfile.TemporaryDirectory() as folder:
    fitted.save_config(f"{folder}/tickets.json")  # this file is what an app deploys
    model = ChatPedal(config_file=f"{folder}/tickets.json", min_confidence=0.6)

chain = PromptTemplate.from_template("{subject}. {body}") | model

for subject, body in [
    ("Late parcel", "The courier has still not brought my order."),
    ("Cannot sign in", "My password is refused."),
    ("Poetry", "Which words rhyme with orange?"),
]:
    try:
        message = chain.invoke({"subject": subject, "body": body})
        print(f"{subject}: {message.content} ({message.response_metadata['confidence']:.0%} sure)")
    except LowConfidenceError as error:
        print(f"{subject}: for a person to read ({error.decision.confidence:.0%} sure)")
