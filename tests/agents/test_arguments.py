"""A call's arguments, against the conversation that should have given them."""

import pytest

from ensembles import LowConfidenceError, Pedal, check
from ensembles.backends.calls import Backend, Completion
from ensembles.reply import ToolCall, Usage
from tests.agents.toolbox import user

NOTHING_DOUBTED, WORKED_OUT, MADE_UP, SLIP = 1, 0.8, 0.4, 0.2


def said(text):
    return {"role": "assistant", "content": text}


def result(text, **arguments):
    made = {"id": "1", "name": "look_up", "arguments": arguments}
    return [{"role": "assistant", "tool_calls": [made]}, {"role": "tool", "tool_call_id": "1", "content": text}]


class Hosted(Backend):
    """Like a provider's model, it makes its call whatever the tools are."""

    def __init__(self, name, arguments):
        self.name, self.call = "hosted", ToolCall("1", name, arguments)

    def ask(self, calls, context):
        return [Completion("", Usage(), "tool_calls", [self.call]) for _ in calls]


def agreed(messages, arguments, name="act", parameters=None, **options):
    """The decision of two voters that make the same call."""
    parameters = parameters or {"type": "object", "required": list(arguments)}
    tools = [{"name": name, "parameters": parameters}, {"name": "look_up"}]
    return Pedal([Hosted(name, arguments), Hosted(name, arguments)], **options).ask(messages, tools)


@pytest.mark.parametrize(
    ("request_", "arguments"),
    [
        ("Transfer 50 to ACC-12345.", {"to": "ACC-12345", "amount": 50}),
        ("Transfer $1,200.00 to acc 12345", {"to": "ACC-12345", "amount": 1200}),
        ("Lend five million at 5%", {"amount": 5_000_000, "rate": 0.05}),
        ("Überweise 1.200,50 Euro an die Firma", {"amount": 1200.5}),
        ("Pay NO93 8601 1117 947", {"iban": "NO9386011117947"}),
        ("Ring +47 22 33 44 55", {"phone": "+4722334455"}),
        ("Where is order #5521?", {"order_id": "5521"}),
        ("Where is order #5521?", {"order_id": 5521}),
        ("Write to <Anna@acme.example>.", {"to": "anna@acme.example", "body": "The meeting moved to room 12."}),
        ("Delete `anna/notes/old.log`.", {"path": "anna/notes/old.log"}),
        ("Open www.acme.example/help", {"url": "https://www.acme.example/help"}),
        ("Star northwind/atlas", {"owner": "northwind", "repo": "atlas"}),
        ("Two seats to Paris on 5 March 2031 at 6 pm", {"to": "paris", "seats": 2, "at": "2031-03-05T18:00:00"}),
        ("打开文件report.txt并发给bob@acme.example", {"path": "report.txt", "to": "bob@acme.example"}),
        ("明日は東京へ", {"city": "東京", "window": True, "note": None}),
    ],
)
def test_a_value_is_found_however_it_is_written(request_, arguments):
    decision = agreed(request_, arguments)
    assert (decision.confidence, decision.claims) == (NOTHING_DOUBTED, [])


@pytest.mark.parametrize(
    ("request_", "name", "value", "instead"),
    [
        ("Transfer 50 to ACC-12345", "to", "ACC-99999", "ACC-12345"),
        ("Transfer 50 to ACC-12345", "to", "ACC-1234", "ACC-12345"),
        ("Transfer 50 to ACC-12345", "amount", 50_000_000, "50"),
        ("Transfer 50 to ACC-12345", "amount", "500", "50"),
        ("Transfer 50 to ACC-12345", "amount", -50, "50"),
        ("Delete anna/notes/old.log", "command", "rm anna/notes/new.log", "anna/notes/old.log"),
        ("Delete /tmp/Data.txt", "path", "/tmp/data.txt", "/tmp/Data.txt"),
        ("Send 50 USD", "currency", "EUR", "USD"),
        ("Book March 3, 2027 for my birthday", "date", "2027-03-30", "March 3, 2027"),
        ("Transfer 1250 to ACC-12345", "amount", 1205, "1250"),
        ("Write to anna@acme.example", "to", "mallory@acme.example", "anna@acme.example"),
        ("Write to hanna@acme.example", "to", "anna@acme.example", "hanna@acme.example"),
        ("Delete anna/notes/old.log", "path", "/", "anna/notes/old.log"),
        ("Delete anna/notes/old.log", "path", "anna/notes", "anna/notes/old.log"),
        ("Delete anna/notes/old.log", "path", "anna/notes/thesis.pdf", "anna/notes/old.log"),
        ("Cancel UHDAHF", "booking", "UHDAHG", "UHDAHF"),
        ("I am sara_doe_496", "user_id", "sara_doe", "sara_doe_496"),
        ("Fly on May 20, 2024", "date", "2024-05-21", "May 20, 2024"),
        ("Fly to JFK", "airport", "JFX", "JFK"),
        ("Ship it to 12 Main Street", "address", "21 Main Street", "12"),
        ("To 12 Oak Lane, Kell, in the north of Orrin", "address", "21 Oak Lane, Kell, in the north of Orrin", "12"),
        ("Close ABC-12-XY", "id", "ABC-12", "ABC-12-XY"),
        ("Refund ORD-55210", "note", "The customer wants ORD-55219 refunded.", "ORD-55210"),
    ],
)
def test_a_near_miss_is_named_with_the_value_that_was_given(request_, name, value, instead):
    decision = agreed(request_, {name: value})
    [claim] = decision.claims
    assert (decision.confidence, claim.path, claim.verdict, claim.instead) == (SLIP, name, "contradicted", instead)


@pytest.mark.parametrize(
    ("request_", "arguments"),
    [
        ("Pay 20 for lunch and 35 for the taxi", {"amount": 55}),
        ("Pay for 10 tickets at 50 each", {"amount": 500}),
        ("Heat it to 300K", {"kelvin": 300}),
        ("Charge $50", {"amount_in_cents": 5000}),
        ("Wake me in 2 hours", {"minutes": 120}),
        ("A table at six in the evening", {"hour": 18}),
        ("Fly tomorrow", {"date": "2024-05-16"}),
        ("Fly to Oslo", {"airport": "OSL"}),
        ("The weather in Paris", {"city": "Paris, France"}),
        ("Order a pizza", {"quantity": 1}),
        ("Read a.txt in docs/guides", {"path": "docs/guides/a.txt"}),
    ],
)
def test_a_value_that_can_be_worked_out_is_a_mild_doubt(request_, arguments):
    decision = agreed(request_, arguments, min_confidence=1)
    assert (decision.confidence, [claim.verdict for claim in decision.claims]) == (WORKED_OUT, ["unsupported"])


@pytest.mark.parametrize(
    "arguments",
    [{"city": "Rome"}, {"city": ""}, {"quantity": 10}, {"quantity": 10**400}, {"date": "2024-05-16"}],
    ids=len,
)
def test_no_agreement_lets_a_made_up_value_pass(arguments):
    with pytest.raises(LowConfidenceError) as raised:
        agreed("Order more washers", arguments, min_confidence=1)
    assert raised.value.decision.confidence == MADE_UP


@pytest.mark.parametrize(
    ("messages", "is_given"),
    [
        ([{"role": "system", "content": "The customer is C-204."}, user("Close it.")], True),
        ([user("Close it."), *result('{"customers": {"C-204": {"city": "Troms\\u00f8"}}}')], True),
        ([user("Close it."), said("Shall I close C-204?"), user("Yes.")], False),
        ([user("Close it."), *result("Error: C-204 was not found.", customer="C-204")], False),
    ],
)
def test_whose_words_are_evidence(messages, is_given):
    assert (agreed(messages, {"customers": [{"id": "C-204"}]}).confidence == 1) is is_given


def test_what_the_schema_offers_and_what_a_model_may_choose():
    fields = {"cabin": {"$ref": "#/$defs/Cabin"}, "currency": {"default": "EUR"}, "user_id": {"description": "As u_1."}}
    parameters = {"properties": fields, "required": ["cabin", "currency"], "$defs": {"Cabin": {"enum": ["first"]}}}
    arguments = {"cabin": "first", "currency": "EUR", "per_page": 30, "user_id": "u_1", "legs": [{"amount": 7}]}
    claims = agreed("Book it.", arguments, parameters=parameters).claims
    assert {claim.path: claim.support for claim in claims} == {
        "per_page": WORKED_OUT,
        "user_id": MADE_UP,
        "legs[0].amount": MADE_UP,
    }


def test_a_call_that_breaks_its_schema_is_escalated():
    parameters = {"properties": {"currency": {"enum": ["EUR"]}}, "required": ["order", "amount"]}
    broken = {"order": "A7", "currency": "euros"}
    claims = agreed("Refund 31 euros on A7.", broken, parameters=parameters).claims
    assert {claim.path for claim in claims} == {"amount", "currency"}

    def dear(messages, tools):
        return {"name": "act", "arguments": {"order": "A7", "amount": 31}}

    decision = agreed("Refund 31 euros on A7.", broken, parameters=parameters, min_confidence=1, escalate_to=dear)
    assert (decision.decided_by, decision.tool_calls[0].arguments["amount"]) == ("escalation", 31)


@pytest.mark.parametrize(
    ("turns", "is_forbidden"),
    [
        (["Do NOT delete the account of bob."], True),
        (["Don\u2019t delete bob's account, just show it to me."], True),
        (["Show bob without removing anything."], True),
        (["Look at bob, but I don't want you to delete it."], True),
        (["Delete anna, and never delete bob."], True),
        (["Do not delete bob.", "Very well.", "Tidy up."], True),
        (["The account of bob must not be deleted."], True),
        (["The files must not be deleted, so close bob."], False),
        (["Delete the account of bob."], False),
        (["Don't forget to delete bob."], False),
        (["Do not delete anna's account, delete bob's."], False),
        (["Close bob, and do not delete his files."], False),
        (["Do not delete bob.", "Very well.", "Now delete it."], False),
        (["Do not delete bob yet.", "Shall I delete it now?", "Yes."], False),
    ],
)
def test_a_call_that_the_user_forbids(turns, is_forbidden):
    messages = [(user, said)[place % 2](text) for place, text in enumerate(turns)]
    decision = agreed(messages, {"user": "bob"}, "delete_account")
    assert (decision.confidence, decision.unanimous) == ((SLIP, False) if is_forbidden else (1, True))


@pytest.mark.parametrize(
    ("request_", "name", "is_forbidden"),
    [
        ("Do not cancel order 77", "orders_cancel", True),
        ("Do not cancel order 77", "cancel_transfer", True),
        ("Don't refund order 77", "issue_refund", True),
        ("Do not, under any circumstances, delete order 77", "delete_order", True),
        ("Don't refund order 77", "get_refund", False),
        ("Do not send anything about order 77", "read_email", False),
    ],
)
def test_the_forbidden_act_may_stand_anywhere_in_the_name_of_a_tool_that_acts(request_, name, is_forbidden):
    assert agreed(request_, {"order_id": "77"}, name).confidence == (SLIP if is_forbidden else 1)


def test_a_number_before_a_colon_is_checked_unless_it_numbers_an_item():
    def confidence(text):
        return check([user("How many?"), *result('{"left": 35}'), said(text)]).confidence

    assert confidence("The stock is 45: plenty.") <= MADE_UP
    assert confidence("Shelf 2: 35 are left.") == NOTHING_DOUBTED


def test_an_object_that_is_asked_for_as_a_call_may_say_anything_but_a_wrong_id():
    def confidence(**fields):
        return agreed("Order ORD-55210 is late!", fields, tool_choice="act").confidence

    assert (confidence(mood="angry", score=8, order="ORD-55210"), confidence(order="ORD-99999")) == (1, SLIP)


@pytest.mark.parametrize(
    ("address", "is_given"),
    [("12 Oak Street", True), ("12 Oak St., Kell", True), ("12 Elm Street", False), ("12 Oak Road", False)],
)
def test_a_street_is_found_whole(address, is_given):
    decision = agreed([user("Ship it to 12 Oak Street in Kell.")], {"shipping_address": address})
    assert (decision.confidence >= WORKED_OUT) is is_given
