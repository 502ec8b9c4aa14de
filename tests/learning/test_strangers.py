"""Nothing of one user reaches another, and what is erased is gone."""

import random
import re
import shutil
import sqlite3

import pytest
from langchain_core.language_models import GenericFakeChatModel

from ensembles import Learning, Pedal
from ensembles.learning import database, watch
from ensembles.learning.store import Store
from ensembles.members import FakeMember
from tests.learning.traffic import Teacher, ask_all, learning, questions, topic_of
from tests.pedal.tasks import bag_of_words

SECRET = re.compile(r"zq[a-z]{6}|\d{8}", re.I)


@pytest.fixture(autouse=True)
def few_checks(monkeypatch):
    monkeypatch.setattr(watch, "WANTED_CHECKS", 100)


@pytest.fixture
def folder(trained, tmp_path):
    return shutil.copytree(trained, tmp_path / "learned")


def bytes_in(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir()).decode("latin-1")


def secrets_in(anything):
    return set(SECRET.findall(str(anything)))


def mixed_traffic(rng, count):
    """Each question with its system prompt, passages and reply. Some customers come back again and again."""

    def secret():
        name = "Zq" + "".join(rng.choices("abcdefgh", k=6))
        return rng.choice([name, str(rng.randrange(10**7, 10**8))])

    regulars = [secret() for _ in range(3)]
    for number, ticket in enumerate(questions(count, seed=rng.randrange(100))):
        own, regular = secret(), rng.choice(regulars)
        yield rng.choices(
            [
                (ticket, None, None, topic_of(ticket)),
                (f"{ticket} {own}", None, None, topic_of(ticket)),
                (f"what is the balance of {own}", None, None, f"{own} has some left"),
                (f"who manages us, case {number}", None, None, regular),
                (ticket, None, [f"The gate code is {regular}."], regular),
                (ticket, f"The customer is {own}.", None, topic_of(ticket)),
            ],
            weights=[8, 4, 1, 3, 1, 1],
        )[0]


@pytest.mark.parametrize(("seed", "has_model", "as_object"), [(0, 0, 0), (1, 0, 1), (2, 1, 0), (3, 1, 1)])
def test_no_secret_reaches_another_question_or_outlives_its_row(tmp_path, seed, has_model, as_object):
    rng, traffic, prompts = random.Random(seed), [], []

    def formed(reply):
        return {"reply": reply} if as_object else reply

    def teacher(messages):
        prompts.append(messages)
        return formed(traffic[-1][-1])

    def student(messages):  # it would parrot any exemplar
        prompts.append(messages)
        said = messages[-1]["content"]
        return formed(topic_of(said) if said.startswith("my") else messages[max(-2, -len(messages))]["content"][:4])

    learn = Learning(tmp_path, embedder=bag_of_words, seed=seed, max_rows=250)
    local, store = 0, Store(tmp_path)
    with Pedal(student if has_model else None, escalate_to=teacher, min_accuracy=0.8, learn=learn) as pedal:
        for question, system, passages, reply in mixed_traffic(rng, 600):
            traffic.append((question, system, passages, reply))
            turns = [{"role": "system", "content": system}] * bool(system) + [{"role": "user", "content": question}]
            decision = pedal.ask(turns, **({"context": passages} if passages else {}))
            pedal.learner.wait()
            local += decision.decided_by == "fitted"
            told = secrets_in([question, system, passages, reply if decision.decided_by == "escalation" else ""])
            assert secrets_in([decision.text, decision.candidates, list(decision.probabilities or ())]) <= told
            assert secrets_in([decision.failures, [source.quote for source in decision.sources]]) <= told
        assert local > 100
        own = [secrets_in(one[:-1]) for one in traffic]
        assert all(any(found <= one for one in own) for found in map(secrets_in, prompts) if found)
        assert all(sum(turn["role"] != "system" for turn in prompt) == 1 for prompt in prompts)

        everything = secrets_in(traffic)
        rows = {row["id"]: everything & secrets_in(row) for row in store.rows()}
        erased = set(rng.sample(sorted(set().union(*rows.values())), 20))
        store.delete([row_id for row_id, held in rows.items() if held & erased])
        listed, kept = everything & secrets_in(store.rows()), bytes_in(tmp_path)
        assert listed and not listed & erased
        assert {secret for secret in everything if secret in kept} == listed
    store.close()


def test_the_same_personal_question_goes_to_the_teacher_each_time(folder):
    replies = iter(f"${amount}" for amount in range(30))
    with learning(folder, Teacher(lambda _: next(replies))) as pedal:
        pedal.ask("what is my balance")
        decisions = ask_all(pedal, ["what is my balance"] * 25)
    assert [decision.text for decision in decisions] == [f"${amount}" for amount in range(1, 26)]


@pytest.mark.parametrize("as_given", [list, "".join])
def test_a_verdict_on_passages_is_not_replayed_for_others(tmp_path, as_given):
    teacher = Teacher(lambda text: "yes" if "open" in text else "no")
    with learning(tmp_path, teacher, system="Answer yes or no.") as pedal:
        for question in questions(120):
            pedal.ask(question, context=as_given(["It is open." if topic_of(question) == "card" else "It is shut."]))
        pedal.learner.wait()
        decisions = [pedal.ask(one, context=as_given(["It is shut."])) for one in questions(20, 1, ["card"])]
        assert "passages" in pedal.learner.report()["tasks"][0]["state"]
    assert {decision.text for decision in decisions} == {"no"}


def test_a_student_of_plain_questions_leaves_one_with_passages_to_the_teacher(folder):
    with learning(folder, Teacher(lambda _: "loan")) as pedal:
        decision = pedal.ask("my card pin chip plastic", context=["It is about a loan."])
    assert decision.candidates == ["loan"]


def test_a_question_with_an_image_is_neither_learned_nor_given_the_answer_to_its_words(folder):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    teacher = GenericFakeChatModel(messages=iter(["loan"]))
    with learning(folder, teacher) as pedal:
        pedal.correct("my card", "fraud")
        assert pedal.ask([{"role": "user", "content": [{"type": "text", "text": "my card"}, image]}]).text == "loan"
    assert len(Store(folder).rows()) == 101


def test_a_field_s_usual_value_is_not_lent_to_another_tenant(tmp_path):
    def teacher(question):
        return {"order": question.split()[-1], "account": "NO93 8601"}

    student = Teacher(lambda question: {"order": question.split()[-1], "account": question.split()[1]})
    with learning(tmp_path, Teacher(teacher), models=[student], min_accuracy=0.8) as pedal:
        decisions = ask_all(pedal, questions(130))
    assert {decision.decided_by for decision in decisions} == {"escalation"}
    assert "NO93" not in str([decision.candidates[:-1] for decision in decisions])


@pytest.mark.parametrize("shares", [False, True])
def test_a_model_is_shown_learned_rows_only_on_request_and_the_teacher_never(tmp_path, shares):
    teacher, student = Teacher(), Teacher()
    learn = Learning(tmp_path, embedder=bag_of_words, seed=0, share_examples=shares)
    with Pedal(student, escalate_to=teacher, min_accuracy=0.8, learn=learn) as pedal:
        ask_all(pedal, questions(120))
    assert (max(map(len, student.seen)) > 1, max(map(len, teacher.seen))) == (shares, 1)


def test_a_row_that_is_pushed_out_after_a_fit_leaves_no_text_and_its_id_still_withdraws_the_student(tmp_path):
    store, learn = Store(tmp_path), Learning(tmp_path, embedder=bag_of_words, seed=0, max_rows=200)
    with Pedal(None, escalate_to=Teacher(), min_accuracy=0.9, learn=learn) as pedal:
        ask_all(pedal, ["my card 4111222233334444", *questions(101)])
        row_id = store.rows()[0]["id"]
        for number in range(100):
            pedal.ask([{"role": "system", "content": f"Request {number}"}, {"role": "user", "content": "my card"}])
        assert row_id not in str(store.rows())
        store.database.scrub()
        assert "4111222233334444" not in bytes_in(tmp_path)
        assert pedal.ask("my card pin chip plastic").candidates[0] == "card"
        store.delete([row_id])
        assert not any(task["promised"] for task in pedal.learner.report()["tasks"])
    store.close()


def test_rows_that_were_pushed_out_leave_no_stray_byte_once_the_pedal_is_closed(tmp_path):
    rng, asked = random.Random(1), []

    def teacher(messages):  # answers of changing length make SQLite move rows between its pages
        return f"Zq{''.join(rng.choices('abcdefgh', k=6))} {'z' * rng.randrange(300)}"

    with Pedal(None, escalate_to=teacher, min_accuracy=0.9, learn=Learning(tmp_path, max_rows=200)) as pedal:
        for number in range(1500):
            asked.append(rng.choice(asked[-150:]) if number % 3 == 2 else f"q{number} {'y' * rng.randrange(400)}")
            pedal.ask(asked[-1])
    kept = re.findall("Zq[a-h]{6}", bytes_in(tmp_path))
    assert sorted(kept) == sorted(row["answer"][:8] for row in Store(tmp_path).rows())


def test_a_short_system_prompt_is_listed_and_erased_with_its_row_and_a_long_one_is_not_kept(tmp_path):
    store = Store(tmp_path)
    with learning(tmp_path, Teacher()) as pedal:
        for system in ("Customer Anna.", "Customer Berit. " + "x" * 10**6):
            pedal.ask([{"role": "system", "content": system}, {"role": "user", "content": "my card"}])
    short, long = store.rows()
    assert (short["asking"]["system"], list(long["asking"]["system"])) == ("Customer Anna.", ["digest"])
    assert "Berit" not in bytes_in(tmp_path)
    store.delete([short["id"]])
    assert "Anna" not in bytes_in(tmp_path)
    store.close()


def test_a_task_with_a_long_system_prompt_is_still_learned_and_corrected(tmp_path):
    with learning(tmp_path, Teacher(), system="Route it. " * 5000) as pedal:
        assert "fitted" in {decision.decided_by for decision in ask_all(pedal, questions(110))}
        pedal.correct("my card", "fraud")
        assert pedal.ask("my card").text == "fraud"


def test_once_the_teacher_has_changed_its_answer_that_question_never_gets_the_old_one(folder):
    question, teacher = "my card pin chip plastic", Teacher(lambda _: "loan")
    with learning(folder, teacher, check_share=1) as pedal:
        assert pedal.ask(question).candidates == ["card", "loan"]
    with learning(folder, teacher) as pedal:
        assert {decision.text for decision in ask_all(pedal, [question] * 10)} == {"loan"}


def test_a_reply_that_the_caller_s_stop_may_have_cut_is_not_learned(tmp_path):
    whole = "Do it, but only after a backup."
    with learning(tmp_path, FakeMember(whole)) as pedal:
        pedal.ask("Can I wipe the disk?")
        for options in ({"stop": [","]}, {"max_tokens": 2}):
            assert pedal.run(pedal.steps("Can I wipe the disk?", {}, options)).text != whole
    assert [row["answer"] for row in Store(tmp_path).rows()] == [whole]


@pytest.mark.parametrize(
    ("one", "other"), [("Watts in 5 mW?", "Watts in 5 MW?"), ("Half of 2³?", "Half of 23?"), ("Mb in 1?", "mb in 1?")]
)
def test_a_correction_serves_only_the_same_question(tmp_path, one, other):
    with learning(tmp_path, lambda _: "from the teacher") as pedal:
        pedal.correct(one, "first")
        assert pedal.ask(other).text == "from the teacher"
        pedal.correct(other, "second")
        assert [pedal.ask(question).text for question in (one, other)] == ["first", "second"]
    assert "from the teacher" not in bytes_in(tmp_path)


def test_a_locked_database_is_not_waited_for_and_its_rows_are_written_later(tmp_path, monkeypatch):
    waits, writing = [], database.Database.writing
    monkeypatch.setattr(database.Database, "writing", lambda own: waits.append(own.patience) or writing(own))
    with learning(tmp_path, Teacher()) as pedal:
        pedal.ask("my card")
        other = sqlite3.connect(tmp_path / "learned.sqlite", isolation_level=None)
        other.execute("BEGIN IMMEDIATE")
        waits.clear()
        assert [pedal.ask(question).text for question in questions(3)] == ["card", "loan", "app"]
        assert waits == [0.1, 0, 0]
        other.close()
    assert len(Store(tmp_path).rows()) == 4


def test_sqlite_is_given_its_options_by_keyword(tmp_path, monkeypatch):
    connect = sqlite3.connect
    monkeypatch.setattr(sqlite3, "connect", lambda path, **keywords: connect(path, **keywords))
    assert Store(tmp_path).rows() == []


@pytest.mark.filterwarnings("ignore:Seen only once")
@pytest.mark.parametrize(("personal", "told"), [(5, {"card", "loan", "app"}), (40, set())])
def test_a_stronger_model_is_told_a_fit_s_labels_but_no_customer_s_reply(personal, told):
    rows = [{"question": question, "answer": topic_of(question)} for question in questions(90)]
    rows += [{"question": f"balance of account {n}", "answer": f"Anna has ${n // 2}."} for n in range(personal)]
    teacher = Teacher(lambda _: "card")
    Pedal(None).fit(rows, embedder=bag_of_words).replace(min_confidence=1, escalate_to=teacher).ask("zebra")
    assert set(re.findall(r"card|loan|app\b|Anna", str(teacher.seen))) == told
