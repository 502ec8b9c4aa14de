import pytest

from ensembles import check

pytestmark = pytest.mark.slow


@pytest.mark.parametrize(
    ("question", "passage", "right", "wrong"),
    [
        ("What happened in the final?", "In the final, Norway beat Sweden.", "Norway won.", "Sweden beat Norway."),
        ("Who designed the bridge?", "Mara designed the bridge, and Anna paid for it.", "Mara", "Anna"),
        ("Is the shop open on Sunday?", "The shop is closed on Sunday.", "No", "Yes"),
        (
            "Wer hat gewonnen?",
            "Im Finale hat Norwegen gegen Schweden gewonnen.",
            "Norwegen hat das Finale gewonnen.",
            "Norwegen hat das Finale verloren.",
        ),
    ],
)
def test_the_default_models_tell_what_words_cannot(question, passage, right, wrong):
    good, bad = (check(reply, context=[passage], question=question) for reply in (right, wrong))
    assert good.confidence > 0.5 > bad.confidence
    assert good.sources and not bad.sources and not good.failures
