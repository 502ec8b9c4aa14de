import json
from typing import Literal

import openai
import pytest
from pydantic import create_model

from ensembles import Pedal
from ensembles.errors import MemberUnavailableError
from ensembles.learning.learner import Learner
from ensembles.members import FakeMember
from tests.learning.traffic import Teacher, learning, questions, topic_of
from tests.pedal.tasks import bag_of_words, tickets
from tests.support.documents import distracted, timetable, where
from tests.support.fakes import EXAMPLES, call_text
from tests.support.serving import WEATHER, asking, serving


def voters(*replies):
    return [FakeMember(reply, name=f"/srv/models/{number}") for number, reply in enumerate(replies)]


@pytest.fixture(scope="module")
def fitted():
    return Pedal(lambda messages: "card").fit(tickets(45), embedder=bag_of_words)


def test_a_fitted_pedal_decides_as_it_does_in_process(fitted):
    own = fitted.ask("my loan interest")
    with serving(fitted) as api:
        (choice,) = api.chat.create(**asking("my loan interest", temperature=0, seed=7, top_p=0.9)).choices
        assert (choice.message.content, choice.confidence, choice.calibrated) == ("loan", own.confidence, True)
        assert choice.probabilities == own.probabilities
        assert max(choice.probabilities, key=choice.probabilities.get) == "loan"
        *_, text, last = api.chat.create(**asking("my loan interest", stream=True))
        assert (text.choices[0].delta.content, last.choices[0].confidence) == ("loan", own.confidence)
        assert api.client.completions.create(model="m", prompt="my loan interest").choices[0].text == "loan"
        assert api.metric("confidence_sum") == pytest.approx(3 * own.confidence)
        for name, value in {"temperature": 0.7, "n": 2, "logprobs": True, "presence_penalty": 1}.items():
            with pytest.raises(openai.BadRequestError) as caught:
                api.chat.create(**asking(**{name: value}))
            assert caught.value.param == name


def test_a_schema_of_its_labels_reaches_the_fit_and_its_threshold(fitted):
    topic = create_model("Topic", topic=Literal[tuple({row.answer for row in fitted.labelled})])
    own = fitted.ask("my loan interest")
    with serving(fitted.replace(min_confidence=own.confidence - 0.01)) as api:
        (choice,) = api.chat.parse(**asking("my loan interest"), response_format=topic).choices
        response = api.client.responses.parse(input="my loan interest", text_format=topic)
        assert (choice.message.parsed.topic, choice.confidence, choice.calibrated) == ("loan", own.confidence, True)
        assert (response.output_parsed.topic, response.probabilities) == ("loan", own.probabilities)
        with pytest.raises(openai.UnprocessableEntityError, match="too doubtful"):
            api.chat.parse(**asking("zebra"), response_format=topic)


def test_a_declined_answer_is_an_ordinary_reply():
    with serving(Pedal(voters("yes", "yes", "no"), min_confidence=0.9, decline_with="I don't know.")) as api:
        raw = api.chat.with_raw_response.create(**asking())
        (choice,) = raw.parse().choices
        assert (choice.message.content, choice.finish_reason) == ("I don't know.", "stop")
        assert choice.decided_by == raw.headers["x-ensembles-decided-by"] == "declined"


def test_a_doubtful_answer_is_an_error_that_holds_it():
    with serving(Pedal(voters("yes", "yes", "no"), min_confidence=0.9)) as api:
        for stream in (False, True):
            with pytest.raises(openai.UnprocessableEntityError) as caught:
                api.chat.create(**asking(stream=stream))
            body = caught.value.body
            assert (body["code"], body["answer"], body["confidence"]) == ("low_confidence", "yes", 2 / 3)
        assert api.metric("confidence_count") == 2


def test_calls_and_variables_and_a_voter_that_is_down():
    def down(prompt):
        raise MemberUnavailableError("http://inside.invalid is down")

    members = voters(call_text("weather", '{"city": "Oslo"}'), down)
    with serving(Pedal(members, prompt="{context}: {question}", max_attempts=1)) as api:
        reply = api.chat.create(**asking("Oslo?", tools=[WEATHER]), extra_body={"variables": {"context": "Norway"}})
        (choice,) = reply.choices
        assert json.loads(choice.message.tool_calls[0].function.arguments) == {"city": "Oslo"}
        assert (choice.finish_reason, choice.dropped, choice.confidence) == ("tool_calls", [2], 0.5)
        assert "Norway: Oslo?" in members[0].prompts[0]
        assert "/srv" not in reply.to_json()


def test_passages_in_the_variables_vote_and_the_reply_names_its_source():
    texts = timetable(1, 2, 3)
    passages = [{"text": text, "id": f"page-{n}", "metadata": {"page": n}} for n, text in enumerate(texts)]
    with serving(Pedal(distracted, passages="context")) as api:
        (choice,) = api.chat.create(**asking(where(2)), extra_body={"variables": {"context": passages}}).choices
        source = choice.sources[0]
        assert (choice.message.content, source["id"], source["metadata"]) == ("pier 102", "page-1", {"page": 1})
        assert "pier 102" in source["quote"]
        response = api.client.responses.create(input=where(3), extra_body={"variables": {"context": texts}})
        assert (response.output_text, response.sources[0]["index"]) == ("pier 103", 2)
        with pytest.raises(openai.BadRequestError, match="must hold passages"):
            api.chat.create(**asking(where(2)), extra_body={"variables": {"context": [7]}})


def test_the_papers_layout_takes_a_conversation():
    with serving(Pedal(voters("It is 2."), EXAMPLES, layout="text")) as api:
        assert api.chat.create(**asking("What is 1 + 1?")).choices[0].message.content == "It is 2."


def test_it_learns_from_requests_and_the_metrics_show_that(tmp_path, monkeypatch):
    teacher, asked, local = Teacher(), questions(140), 0
    with learning(tmp_path, teacher, check_share=0.2) as pedal, serving(pedal) as api:
        for question in asked:
            (choice,) = api.chat.create(**asking(question)).choices
            assert choice.message.content == topic_of(question)
            local += choice.decided_by == "fitted"
            pedal.learner.wait()
        assert 0 < local == 140 - len(teacher.seen)
        figures = [api.metric(f"learned_{name}", span="all") for name in ("questions", "local", "teacher_calls")]
        assert (figures, api.metric("learned_rows")) == ([140, local, 140 - local], 140 - local)
        low, share = (api.metric("learned_agreement", span="recent", kind=kind) for kind in ("low", "share"))
        assert 0 < low < share == 1

        def unreadable(learner):
            raise OSError("The disk failed.")

        monkeypatch.setattr(Learner, "report", unreadable)
        assert (api.metric("learned_rows"), api.metric("requests_total", status="200")) == (0, 140)
