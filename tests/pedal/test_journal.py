"""A fit's journal, and telling one function from another."""

import functools
import os
import stat
import subprocess
import sys

import pytest

from ensembles import ContextOverflowError, Pedal
from ensembles.backends.identity import identity_of
from tests.pedal.tasks import asked, doubler, doubles

MODEL = "small"


def closure(version):
    return lambda messages: version


def by_global(messages):
    return MODEL


def with_keyword(messages, model):
    return model


class Client:
    def __init__(self, model, api_key="a"):
        self.model, self.api_key, self.calls, self.log = model, api_key, 0, []

    def __call__(self, messages):
        self.calls += 1
        self.log.append(messages)
        return self.model


@pytest.mark.parametrize(
    "make",
    [
        closure,
        lambda model: closure({"model": model}),
        lambda model: closure(Client(model)),
        lambda model: functools.partial(with_keyword, model=model),
        lambda model: lambda messages, model=model: model,
        Client,
        lambda model: Client(model).__call__,
    ],
)
def test_functions_are_told_apart_by_what_they_hold(make):
    assert identity_of(make("small")) == identity_of(make("small")) != identity_of(make("large"))


def test_a_global_setting_counts_and_a_key_or_a_functions_own_log_does_not(monkeypatch):
    before, used = identity_of(by_global), Client("small", "b")
    monkeypatch.setitem(globals(), "MODEL", "large")
    used([])
    assert (identity_of(by_global) != before, identity_of(used)) == (True, identity_of(Client("small")))


def test_a_function_is_the_same_in_another_process():
    program = (
        "from ensembles.backends.identity import identity_of; from tests.pedal.tasks import doubler; "
        "print(identity_of(doubler({'a', 'b', 'c'})))"
    )
    printed = subprocess.check_output(
        [sys.executable, "-c", program], text=True, env=os.environ | {"PYTHONHASHSEED": "1"}
    )
    assert printed.strip() == identity_of(doubler({"a", "b", "c"}))


def test_another_functions_replies_are_not_replayed(tmp_path):
    for is_wrong, score in ((True, 0), (False, 1)):
        pedal = Pedal(doubler(lambda n, is_wrong=is_wrong: is_wrong))
        assert pedal.fit(doubles(40), embedder=None, journal=tmp_path / "j").report["baseline"]["score"] == score


def test_it_is_private_and_holds_neither_an_outage_nor_an_errors_words(tmp_path):
    def model(messages):
        if asked(messages) % 2:
            raise ContextOverflowError("key=SECRET")
        if asked(messages) % 10 == 0 and len(messages) > 1:
            raise ConnectionError("too long: context_size=9&key=SECRET")
        return "0"

    with pytest.raises(ConnectionError):
        Pedal(model, max_attempts=1).fit(doubles(60), embedder=None, journal=(path := tmp_path / "j"))
    text = path.read_text()
    assert ["SECRET" in text, "Connection" in text, "ContextOverflowError" in text] == [False, False, True]
    assert stat.S_IMODE(path.stat().st_mode) == 0o600
