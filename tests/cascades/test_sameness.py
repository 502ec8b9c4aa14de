"""Which replies are the same answer."""

import json
import time

import pytest

from ensembles.claims.sameness import same_answer
from ensembles.claims.wording import may_be_reworded

MONEY = "Janet has 16 eggs, eats 7 and sells the rest for $2 each. How much does she make?"
CHOICE = "Which is a planet?\nA. Sirius\nB. Mars\nC. Io"
CODE = "def f(text):\n    return text.swapcase()\nassert f('aB') == ??"


def worked(answer, why="First this, and then that.", **more):
    return json.dumps({"reasoning": why, "answer": answer, **more})


EIGHTEEN = [
    "18",
    "$18.00",
    "Eighteen",
    "9 are left. The answer is 18.",
    "The answer is 18. She sells 9 eggs, at $2 each.",
    "**Answer:** $18",
    "**Final Answer: 18 dollars**",
    "### Final Answer\n\n$$\n\\boxed{\\$18}\n$$",
    "Thus, the final answer is: $\\boxed{18}$. I hope it is correct.",
    "So \\(\\boxed{18 \\text{ dollars}}\\).",
    "9 * 2 = 18\n#### 18",
    "<think>The answer is 20.</think>She sells 9. <answer>18</answer>",
    "16 - 7 = 9 eggs are left.\n\nTherefore, Janet makes **$18** a day from 9 eggs.",
    "She has 16 - 7 = 9 left. So she makes $18 from her 16 eggs.",
    "The answer is 20. Wait, I forgot the eggs that she ate. The answer is 18.",
    "1. Eggs left: 16 - 7 = 9\n2. Income: 9 * $2 = $18",
    "Sie verkauft 9 Eier. Die Antwort lautet 18.",
    worked(18),
    worked("18", confidence=0.9),
    f"Let me see.\n```json\n{worked('$18')}\n```",
    '{"reasoning": "She has \\(9\\) "spare" eggs", "answer": "18"}',
]


@pytest.mark.parametrize("reply", EIGHTEEN)
def test_a_final_answer_is_read_however_it_is_marked(reply):
    assert all(same_answer(reply, other, MONEY) for other in EIGHTEEN)
    wrong = [other.replace("18", "19").replace("Eighteen", "Nineteen") for other in EIGHTEEN]
    assert not any(same_answer(reply, other, MONEY) for other in wrong)


@pytest.mark.parametrize(
    "reply",
    [
        "The answer is not 18.",
        "The answer is 18 or 19.",
        "The answer is at least 18.",
        "The answer is -18.",
        "The answer is 18 million.",
        "The answer is 18 euros.",
        "The answer is 18%.",
        "The answer is 18x.",
        "The answer is \\boxed{18\\pi}.",
        "If the answer is 18, she must have sold them all, and nobody told us that she did.",
        "The answer is 18. Wait, that is wrong, she eats more of them.",
        "The answer is 20.\nThe answer is 18.",
        "(a) \\boxed{9}\n(b) \\boxed{18}",
        "9 * 2 = 18 is tempting. But she does not make $18.",
        "She has 18 customers, and we cannot tell what they pay.",
        worked(18, currency="EUR"),
    ],
)
def test_a_number_that_is_hedged_or_is_not_the_answer_does_not_agree(reply):
    assert not same_answer(reply, "9 are sold. The answer is 18.", MONEY)


@pytest.mark.parametrize(
    ("first", "second", "question"),
    [
        ("It is red. The answer is (B).", "**Answer: B) Mars**\n\nOption A is incorrect.", CHOICE),
        ("B", "Of these, the planet is:\n\nB. Mars", CHOICE),
        ("The correct option is B.", "\\[ \\boxed{\\text{B}} \\]", CHOICE),
        ("So \\boxed{\\dfrac{1}{2}}", worked("0.5"), "Find x."),
        ("So \\boxed{2\\sqrt{13}}", worked("2*sqrt(13)"), "Find x."),
        ("The answer is x = 5.", "The answer is 5.", "Find x."),
        ("The answer is 5 km.", "Answer: 5 kilometres", "How far?"),
        (worked("'Ab'"), "[ANSWER]assert f('aB') == \"Ab\"[/ANSWER]", CODE),
        (worked("[1,2]"), worked([1, 2]), CODE),
        ("It counts them. The answer is **2**.", worked(2), CODE),
        ("The answer is (B).", "B. 'Ab'", f"{CODE}\nA. 'aB'\nB. 'Ab'"),
        ('{"paid": true, "id": 4}', '```json\n{"id": 4, "paid": true}\n```', "?"),
        ("Yes", "yes.", "Can I return it (unopened)?"),
        (
            '{"label": "spam", "reason": "It asks for a password."}',
            '{"label": "spam", "reason": "Its link is fake."}',
            "?",
        ),
        ("Paris is the capital of France.", "The capital of France is Paris!", "What is the capital of France?"),
        ("Paris", "The capital of France is Paris.", "What is the capital of France?"),
        ("Court 4 is booked for 18:00.", "I have now booked court 4 for you for 18:00.", "Book a court."),
        ("It isn't open.", "It is not open", "Is it open?"),
    ],
)
def test_the_same(first, second, question):
    assert same_answer(first, second, question) and same_answer(second, first, question)


@pytest.mark.parametrize(
    ("first", "second", "question"),
    [
        ("The answer is (B).", "The answer is (B) and (C).", CHOICE),
        ("The answer is A. Lincoln.", "The answer is A. Johnson.", "Who was president?"),
        ("The answer is 5 km.", "The answer is 5 miles.", "How far, in km or miles?"),
        ("The answer is 5 mW.", "The answer is 5 MW.", "How much power?"),
        ("It draws 5 mW at rest, by the maker's sheet.", "It draws 5 MW at rest, by the maker's sheet.", "?"),
        ("The answer is 5 m.", "The answer is 5 m/s.", "What is Bo's speed?"),
        ("The answer is 5 km.", "The answer is 5 km per hour.", "How far in an hour?"),
        ("First \\boxed{4}, and then \\boxed{7}.", "First \\boxed{5}, and then \\boxed{7}.", "Find x, and then y."),
        ("```js\nfunction f() {}\n```", "```js\nfunction g() {}\n```", "?"),
        ("The answer is x = 5.", "The answer is y = 5.", "?"),
        ("The answer is 3.10", "The answer is 3.1", "Which version?"),
        ("f(1) = 2. So one x has f(x) = 3.", "f(0) = 2. So 4 values have f(x) = 3.", "How many x have f(x) = 3?"),
        ("Open a.conf and set timeout = 30", "Delete b.conf, then set retries = 30", "How do I set the timeout?"),
        ("100 - 80 = 20. The price rose by 20.", "100 - 80 = 20. The price fell by 20.", "What happened?"),
        ("The short answer is yes. You have 30 days.", "The short answer is yes. You have 14 days.", "May I?"),
        ('{"result": "ok", "steps": ["delete a"]}', '{"result": "ok", "steps": ["delete b"]}', "?"),
        ('{"id": 4, "reason": "it broke in the post"}', '{"id": 4, "reason": "she has changed her mind"}', "?"),
        ("3.1", "3.10", "Which Release?"),
        ("1.000 Euro", "1 Euro", "Wie viel?"),
        ("The answer is 007", "The answer is 7", "?"),
        (worked("Ab"), worked("ab"), CODE),
        (worked("'a b'"), worked("'a  b'"), CODE),
        (worked("'2'"), worked("2"), CODE),
        (worked("[1, 2]"), worked("(1, 2)"), CODE),
        ('{"order": 4, "reason": "damaged"}', '{"order": 4, "reason": "late"}', "?"),
        ("Answer: Open the settings.\nThen press reset.", "Answer: Open the settings.\nThen press delete.", "How?"),
        ("Answer:\nParis\nRome", "Answer:\nParis\nOslo", "List the cities."),
        ("Answer: 2\n3", "Answer: 2\n5", "Name two primes."),
        ("Answer:\n```sql\nSELECT *\nFROM a\n```", "Answer:\n```sql\nSELECT *\nFROM b\n```", "Write the query."),
        ("The answer is Prof. Adams.", "The answer is Prof. Baker.", "Who?"),
        ("The answer is approx. 40.", "The answer is approx. 90.", "How many?"),
        ("The answer is Jan. 5 of that same year.", "The answer is Jan. 9 of that same year.", "When?"),
        ("Die Antwort ist 3. Mai.", "Die Antwort ist 3. Juni.", "Wann?"),
        ("The parcel has been sent.", "The parcel is being sent.", "Where is my parcel?"),
        ("The parcel was sent.", "The parcel will be sent.", "When will the parcel be sent?"),
        ("The shop is open.", "The shop was open.", "?"),
        ("Bob, not Alice", "Not Bob, Alice", "Who did it?"),
        ("Bob, not Alice", "Not Bob, Alice", "Was it Bob or Alice?"),
        ("It is in the box.", "It is on the box.", "Where is it?"),
        ("The light is on.", "The light is.", "?"),
        ("Anna is the mother of Berit.", "Anna's mother is Berit.", "?"),
        ("milk chocolate", "chocolate milk", "?"),
        ("Anna was helped.", "Anna helped.", "?"),
        ("I paid.", "You paid.", "Who paid?"),
        ("Court 4 is booked.", "Court 5 is booked.", "Book a court."),
        ("It is 1.5", "It is 15", "?"),
        ("Anna signed it.", "Berit signed it.", "Who signed it?"),
        ("Anna was late.", "Anna and Berit were late.", "What of Anna and Berit?"),
        ("It is safe.", "It isn't safe.", "Is it not safe?"),
        ("It is safe.", "It is rarely safe.", "Tell me."),
        ("Oslo", "Bergen is wetter than Oslo", "Which is wetter than the other, Oslo or Bergen?"),
        ("Anna beat Berit in 1990.", "Berit beat Anna in 1990.", "Did Anna beat Berit?"),
        ("the dog bit the man", "the man bit the dog", "Who bit the dog?"),
        ("I owe you 5", "You owe me 5", "?"),
        ("Take vitamin A", "Take vitamin", "?"),
        ("a + b", "a - b", "?"),
        ("git branch -d old", "git branch -D old", "Which command?"),
        ('{"id": "aB3x"}', '{"id": "Ab3X"}', "?"),
    ],
)
def test_not_the_same(first, second, question):
    assert not same_answer(first, second, question) and not same_answer(second, first, question)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("The parcel has been sent to you today.", "The parcel is being sent to you today."),
        ("The refund takes 5 days to arrive.", "The refund takes 6 days to arrive."),
        ("The refund is paid to your card.", "The refund is not paid to your card."),
        ("It was signed by Anna last week.", "It was signed by Berit last week."),
        ("Bob, not Alice", "Not Bob, Alice"),
        ("Restart the router.", "Call your provider."),
    ],
)
def test_no_model_is_needed_to_tell_these_apart(first, second):
    assert not may_be_reworded(first, second, "?")


@pytest.mark.parametrize("piece", ["=", "answer: ", "\\boxed{", "{", "1,", "* ", "\n", '"answer": ', "<answer>"])
def test_a_reply_that_runs_away_is_read_no_further_than_a_limit(piece):
    def seconds(count):
        start = time.process_time()
        assert not same_answer(piece * count + "}", "The answer is 18.", MONEY)
        return time.process_time() - start

    assert seconds(200_000) < 1 + 20 * seconds(20_000)
