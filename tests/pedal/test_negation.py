import itertools

import pytest

from ensembles import Pedal
from ensembles.deciding import checks
from tests.pedal.tasks import bag_of_words

FEATURES = ["dark mode", "autoplay", "backups", "subtitles", "cookies", "spell check", "alerts", "sync"]
FORMS = {
    "enable": ["please enable {}", "i want to activate {}", "bitte {} einschalten"],
    "disable": ["please disable {}", "i want to switch off {}", "bitte {} ausschalten"],
    "broken": ["{} is not working", "{} doesn't load", "{} has a bug"],
}
ROWS = [
    {"question": form.format(feature) + place, "answer": label}
    for label, forms in FORMS.items()
    for form, feature, place in itertools.product(forms, FEATURES, ["", " on my phone", " in the app at home"])
]
USUAL = ["please disable sync now", "alerts is not working now", "I don't know how, so please enable sync"]


@pytest.fixture(scope="module")
def classifier():
    return Pedal(None).fit(ROWS, embedder=bag_of_words)


@pytest.mark.parametrize(
    "question",
    [
        "I don't want to switch off dark mode",
        "i dont want to switch off sync",
        "Please do not disable autoplay on my phone",
        "please never enable cookies",
        "bitte sync nicht ausschalten",
        "sync is working",
    ],
)
def test_a_request_that_negates_what_its_rows_asked_for_is_doubtful(classifier, question):
    decision = classifier.ask(question)
    assert (decision.confidence, decision.calibrated) == (0, False)
    assert classifier.replace(min_confidence=0.01, escalate_to=lambda _: "teacher").ask(question).text == "teacher"


def test_other_requests_keep_their_confidence_even_with_a_negation(classifier, monkeypatch):
    checked = classifier.ask_many(USUAL)
    monkeypatch.setattr(checks, "CHECKS", ())
    assert [one.confidence for one in checked] == [one.confidence for one in classifier.ask_many(USUAL)]
    assert [(one.text, one.calibrated) for one in checked] == [("disable", True), ("broken", True), ("enable", True)]


def test_a_report_of_what_failed_to_happen_does_not_negate_its_object():
    forms = {"delivery": ["my order is stuck", "send the order elsewhere"], "account": ["reset my password", "sign in"]}
    places = ["today", "please", "now", "again", "soon", "here", "for me", "at home", "at work", "quickly"]
    rows = [{"question": f"{one} {at}", "answer": label} for label in forms for one in forms[label] for at in places]
    fitted = Pedal(None).fit(rows, embedder=bag_of_words)
    reported, refused = fitted.ask_many(["they have still not brought my order", "do not send my order"])
    assert (reported.text, reported.calibrated, refused.confidence) == ("delivery", True, 0)


def test_a_classifier_without_an_embedder_is_held_to_its_rows_too():
    def model(messages):
        return next((label for label in ("disable", "enable") if label in messages[-1]["content"]), "broken")

    fitted = Pedal(model).fit(ROWS, embedder=None)
    assert [fitted.ask(f"please {no}disable sync").confidence > 0 for no in ("", "do not ")] == [True, False]
