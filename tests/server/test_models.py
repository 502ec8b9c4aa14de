"""Which models the flags serve, and how a request picks one."""

import contextlib

import openai
import pytest
from typer.testing import CliRunner

from ensembles import Pedal, PToco
from ensembles.cli import app
from ensembles.members import FakeMember
from ensembles.server.process import Server
from tests.support.serving import asking, serving
from tests.support.tiny import tiny_model, tiny_tokenizer

FILES = ["--config", "tickets.json", "--config", "pair.json"]


@pytest.fixture
def served(monkeypatch, tmp_path):
    """What the command would serve, in a folder that has a Pedal's file and an ensemble file."""
    ensembles = {}

    def note(server, *_):
        ensembles.update(server.ensembles)
        server.socket.close()

    monkeypatch.setattr(Server, "load_and_run", note)
    monkeypatch.chdir(tmp_path)
    Pedal(["org/model", "org/other"], system="Be brief.", min_confidence=0.6).save_config("tickets.json")
    PToco(["org/model", "org/other"]).save_config("pair.json")
    return ensembles


def serve(*flags):
    return CliRunner().invoke(app, ["serve", "--port", "0", *flags])


def test_a_request_picks_a_model_by_name():
    with serving({"france": PToco([FakeMember("Paris")]), "norway": Pedal(FakeMember("Oslo"))}) as api:
        assert [model.id for model in api.client.models.list()] == ["france", "norway"]
        reply, response = (
            api.chat.create(**asking(model="france")),
            api.client.responses.create(model="norway", input="Hi"),
        )
        assert (reply.model, reply.choices[0].message.content) == ("france", "Paris")
        assert (response.model, response.output_text) == ("norway", "Oslo")
        assert [api.metric("tokens_total", model=name, kind="completion") for name in ("france", "norway")] == [5, 4]
        with pytest.raises(openai.NotFoundError, match="'france', 'norway'"):
            api.chat.create(**asking(model="spain"))
        with pytest.raises(openai.BadRequestError, match="Name a model"):
            api.client.responses.create(input="Hi")


def test_several_files_are_served_by_their_stems_and_each_flag_reaches_its_kind(served):
    assert serve(*FILES, "--max-queue", "3", "--min-confidence", "0.8", "--decline-with", "No.").exit_code == 0
    assert (list(served), served["pair"].options.max_queue) == (["tickets", "pair"], 3)
    options = served["tickets"].options
    assert (options.system, options.min_confidence, options.decline_with) == ("Be brief.", 0.8, "No.")


def test_one_file_is_served_as_it_is_under_the_usual_name(served):
    serve("--config", "tickets.json")
    assert served["ensemble"].options.min_confidence == 0.6


@pytest.mark.parametrize(
    ("student", "name"),
    [([], "labelled rows"), (["-m", "org/model"], "org/model"), (["--config", "tickets.json"], "org/model, org/other")],
)
def test_any_student_or_none_learns_from_a_teacher(served, student, name):
    serve(*student, "--learn", "learned", "--escalate-to", "org/large", "--min-accuracy", "0.95")
    pedal = served["ensemble"]
    assert (pedal.name, pedal.escalate_to.name, pedal.learner.folder.name) == (name, "org/large", "learned")
    assert (pedal.options.min_accuracy, pedal.options.min_confidence) == (0.95, None)


def test_files_that_name_one_model_share_its_weights(served):
    tokenizer = tiny_tokenizer()
    for part in (tokenizer, tiny_model(tokenizer, num_hidden_layers=1)):
        part.save_pretrained("tiny")
    Pedal("tiny").save_config("tickets.json")
    PToco(["tiny"]).save_config("pair.json")
    serve(*FILES)
    with contextlib.closing(served["tickets"].load()) as pedal, served["pair"].load() as ensemble:
        assert pedal.ensembles[0].members[0].shares_passes_with(ensemble.members[0])


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ([*FILES, "--config", "old/pair.json"], "would both be 'pair'"),
        ([*FILES, "--name", "x"], "--name is for a single model"),
        ([*FILES, "-w", "1", "-w", "2"], "--weight is for a single model"),
        ([*FILES, "--learn", "learned"], "--learn is for a single model"),
        (["--learn", "learned", "--min-accuracy", "0.9"], "learn needs escalate_to"),
        ([*FILES, "-m", "org/model"], "not both"),
        ([*FILES, "--min-accuracy", "0.9"], "tickets.json: min_accuracy is tested on labelled rows"),
        (["--config", "pair.json", "--min-confidence", "0.9"], "--min-confidence needs a Pedal"),
        (["--config", "tickets.json", "--max-queue", "3"], "no weights or queue limits"),
    ],
)
def test_a_flag_that_would_be_lost_is_refused(served, flags, cause):
    result = serve(*flags)
    assert (result.exit_code, served) == (1, {})
    assert cause in " ".join(result.stderr.split())


@pytest.mark.parametrize(
    "command",
    [
        ["ask", "Hi"],
        ["eval", "--task", "add-2"],
        ["tune", "--task", "add-2"],
        ["fit", "--data", "rows.csv", "--out", "out.json"],
        ["predict", "--data", "rows.csv", "--out", "out.csv"],
    ],
    ids=lambda command: command[0],
)
def test_other_commands_refuse_a_second_file(served, command):
    result = CliRunner().invoke(app, [*command, *FILES])
    assert (result.exit_code, "takes one --config" in result.stderr) == (1, True)


@pytest.mark.parametrize("flags", [[], ["--share-examples"]])
def test_learned_rows_are_shared_only_by_the_flag(served, flags):
    serve("-m", "org/model", "--learn", "learned", "--escalate-to", "org/large", "--min-accuracy", "0.95", *flags)
    assert served["ensemble"].options.learn.share_examples == bool(flags)
    assert "with --learn" in serve("--config", "tickets.json", "--share-examples").stderr
