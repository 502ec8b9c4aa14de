"""The rows, models and questions of the fits on passages that release 49bc4ea stored. They never change."""

import re
from typing import ClassVar

from langchain_core.language_models import SimpleChatModel

from tests.released.scripted import Named

SILENCE = "The text does not say."


def timetable(*ferries):
    return [f"The cafe opens at dawn. Ferry {ferry} leaves from pier {ferry + 100}." for ferry in ferries]


def where(ferry):
    return f"Where does ferry {ferry} leave from?"


def row(n):
    """Every seventh has no answer in its passages."""
    ferries = [n + 200, n + 300]
    if n % 7:
        ferries.insert(n % 3, n)
    return {"question": where(n), "context": timetable(*ferries), "answer": f"pier {n + 100}" if n % 7 else ""}


ROWS = [row(n) for n in range(40)]
ASKED = [{"question": where(n), "context": row(n)["context"]} for n in range(500, 514)] + [
    {"question": where(520), "context": [*timetable(520, 521), "Board ferry 520 at pier 620.", "Dogs ride free."]},
    {"question": where(521), "context": timetable(521)},
    {"question": where(522), "context": []},
]


def rerank(question, texts):
    """It is unsure about every third ferry."""
    ferry = re.search(r"\d+", question)[0]
    return [1.0 if int(ferry) % 3 == 0 else 4.0 if f"erry {ferry} " in text else -8.0 for text in texts]


def _read(prompt):
    """The ferry, its pier if that is shown, and all the piers of the last turn."""
    *earlier, last = re.finditer(r"Where does ferry (\d+)", prompt)
    text = prompt[earlier[-1].end() if earlier else 0 :].rpartition("Context:")[2]
    own = re.search(rf"erry {last[1]} (?:leaves from|at) (pier \d+)", text)
    return int(last[1]), own and own[1], re.findall(r"pier \d+", text)


def _distracted(prompt):
    """Among several passages it takes the last pier for an even ferry."""
    ferry, own, piers = _read(prompt)
    if len(piers) > 1 and ferry % 2 == 0:
        return {piers[-1]: 0.6, SILENCE: 0.4}
    return {own: 0.9, SILENCE: 0.1} if own else SILENCE


def hosted(messages):
    """It answers in a sentence for every fourth ferry, and guesses for every fifth."""
    ferry, own, piers = _read(messages[-1]["content"])
    if piers and ferry % 5 == 0:
        return piers[0]
    return SILENCE if not own else f"It leaves from {own}." if ferry % 4 == 0 else own


class Hosted(SimpleChatModel):
    asked: ClassVar[list[str]] = []
    model: str = "hosted-1"

    @property
    def _llm_type(self):
        return "hosted"

    def _call(self, messages, stop=None, run_manager=None, **kwargs):
        self.asked.append(messages[-1].text)
        return hosted([{"content": messages[-1].text}])


def live(name):
    """What each file cannot hold."""
    if name == "each_passage":
        return {"models": [Named(_distracted, name="org/a")], "reranker": rerank}
    return {"models": [hosted]}
