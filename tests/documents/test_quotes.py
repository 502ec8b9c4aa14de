"""Finding a known answer in passages."""

import itertools

import pytest

from ensembles import Pedal
from ensembles.deciding.passages.quotes import quote
from tests.support.documents import careful, timetable, where

SENTENCES = ["Kell grew in 1998.", "Dr. J. Reed built the bridge in 1998.", "It costs 3.50 a day."]


@pytest.mark.parametrize("order", list(itertools.permutations(SENTENCES)))
def test_the_quote_does_not_depend_on_where_its_sentence_stands(order):
    assert quote(" ".join(order), "1998", "When was the bridge built?") == SENTENCES[1]


@pytest.mark.parametrize("ferries", list(itertools.permutations([1, 2, 3])))
def test_an_exemplar_shows_only_the_passage_that_holds_its_answer(ferries):
    shown = []

    def model(messages):
        shown.append(messages[0]["content"])
        return careful(messages[-1:])

    example = {"question": where(2), "context": timetable(*ferries), "answer": "pier 102"}
    Pedal(model, [example], n_prompts=1, n_shots=1).ask(where(7), context=timetable(7))
    assert shown == [f"Context:\n{timetable(2)[0]}\n\n{where(2)}"]
