from concurrent.futures import ThreadPoolExecutor

import pytest

from ensembles import InvalidInputError, ToolCall
from ensembles.scoring import algebra, intervals
from ensembles.scoring.scorers import scorer_for
from ensembles.scoring.text import is_correct


@pytest.mark.parametrize(
    ("text", "expected", "right"),
    [
        ("1,200", "1200.0", True),
        ("It costs $1,200.00.", "1200", True),
        ("3", "-3", False),
        ("-3", "3", False),
        ("so \u22123", "-3", True),
        ("8-3", "3", True),
        ("15", "1.5", False),
        ("1/2", "0.5", True),
        ("76 - 25 = 51", "51", True),
        ("The answer is 4, since 2 + 2 is not 5", "4", True),
        ("The answer is 2 + 2 = 4", "4", True),
        (r"\boxed{12} after 3 steps", "12", True),
        ("12345678901234567891", "12345678901234567890", False),
        ("The answer is 3, since 3 * 4 = 12", "12", False),
        ("The answer is 12 because 12 / 4 = 3", "12", True),
        ("The answer is 3. This answer is based on 2 facts.", "3", True),
        ("\u20133", "3", False),
        (r"\boxed{\frac{1}{2}}", "0.5", True),
        (r"\boxed{Paris}", "Paris", True),
        ("no idea", "0", False),
        ("A", "A", True),
        ("(b) a rock", "B", True),
        ("A rock falls, so the answer is C.", "C", True),
        ("A rock falls.", "A", False),
        ("The correct option is (D).", "d", True),
        ("The answer is a rock", "A", False),
        (' "Paris". ', "paris", True),
        ("ant, bee", "ant bee", True),
        ("bee ant", "ant bee", False),
        ("C", "C++", False),
        ("x ends in x. The answer is xyzw.", "xyzw", True),
        ("**Answer**: B", "B", True),
        (r"The answer is \( B \).", "B", True),
        (r"So \( B \) it is.", "B", True),
        ("Answer: I think it is (B).", "B", True),
        ("Answer: A rock falls, so (B).", "B", True),
        ("The answer is A because (B) floats.", "A", True),
        ("So the answer is (A) or (B).", "A", False),
        ("It could be (A) or (B).", "B", False),
        ("The area is 24 cm².", "24", True),
        ("It takes 2½ hours.", "2.5", True),
        (r"The answer is \(18\) for the 3 days.", "18", True),
        ("The answer is $18, not $20.", "18", True),
        ("2024-02-04", "2024-01-05", False),
        (r"C:\temp\a", r"C:\temp\b", False),
    ],
)
def test_is_correct(text, expected, right):
    assert is_correct(text, expected) is right


@pytest.mark.parametrize(
    ("expected", "right", "wrong"),
    [
        ("4t", ["4t", "4 t", r"t \cdot 4"], ["4", "4s"]),
        (
            "4",
            ["x = 4", r"4 \text{ cm}^2", "4 apples", "2^2", r"\boxed{4}", r"\$4.00", r"\mathbf{4}"],
            ["4t", r"4\pi", "4, 5"],
        ),
        ("1200", ["1{,}200", r"1,\!200", r"1.2 \times 10^3"], ["1.2", "200"]),
        (r"10,\!000", ["10000", "10,000", "10^4"], ["10"]),
        ("2.5", [r"2\frac{1}{2}", r"2 \tfrac12", r"\dfrac52"], [r"\frac{21}{2}", "1"]),
        (r"-1\frac{1}{10}", ["-1.1", r"-\frac{11}{10}", r"\frac{-11}{10}"], ["-0.9"]),
        (r"\frac{\sqrt3}{2}", [r"\dfrac{\sqrt{3}}{2}", r"\frac{3}{2\sqrt{3}}", r"\sqrt{3}/2"], [r"\frac{3}{2}"]),
        (r"12\pi", [r"12 \pi \text{ square inches}", r"\pi \cdot 12", "12π"], ["12", "37.7"]),
        (r"48^\circ", ["48", r"48^{\circ}", r"48 \text{ degrees}", "48°"], ["49"]),
        (r"25\%", ["25", r"25 \%", "0.25"], ["2.5"]),
        (r"15\mbox{ cm}^2", ["15", r"15 \, \text{cm}^2"], ["225"]),
        (r"(-\infty,2]\cup(3,4)", [r"\left(-\infty, 2\right] \cup (3, 4)"], [r"(-\infty,2)\cup(3,4)"]),
        (r"x \in [-2,7]", ["[-2, 7]", r"-2 \le x \le 7"], ["(-2, 7)"]),
        (r"\left( 3, \frac{\pi}{2} \right)", [r"(3, \pi/2)"], [r"(\frac{\pi}{2}, 3)"]),
        ("(1,2,-3)", ["(1, 2, -3)", r"(1, \frac{4}{2}, -3)"], ["(2, 1, -3)"]),
        ("-2,1", ["1, -2", r"-2 \text{ and } 1", r"1}\) and \(\boxed{-2"], ["1"]),
        (r"1\pm\sqrt{19}", [r"1 + \sqrt{19}, 1 - \sqrt{19}"], [r"1+\sqrt{19}"]),
        (r"\{1,2\}", [r"\{2, 1\}"], [r"\{1,3\}"]),
        (
            r"\begin{pmatrix} -1/3 \\ 2 \end{pmatrix}",
            [r"\begin{bmatrix}-\frac{1}{3} \\ 2\end{bmatrix}"],
            [r"\begin{pmatrix} 2 \\ -1/3 \end{pmatrix}"],
        ),
        ("6-5i", ["-5i + 6", r"6 - 5\mathrm{i}"], ["6+5i", "1"]),
        ("x=5", ["5", "x = 5"], ["x = 6"]),
        ("y = 2x + 3", ["y = 3 + 2x", "2x + 3"], ["y = 2x - 3"]),
        ("x^2+2x+1", ["(x+1)^{2}"], ["(x-1)^2"]),
        ("52_8", ["52_{8}", "52"], ["42", "52_9", "52_{10}"]),
        (r"(\frac13, \frac{1}{10})", ["(1/3, 0.1)"], ["(0.3333333, 0.1)"]),
        (r"\sqrt2", ["2^{1/2}"], ["1.4142136"]),
        ("10^{-8}", ["0.00000001"], ["0.0000001"]),
        (r"\text{(C)}", ["C", r"\textbf{(C)}", r"\text{C}"], ["B", r"C}\text{ or }\boxed{D"]),
        (r"\text{Evelyn}", ["Evelyn", r"\text{evelyn}"], [r"\text{Nevely}"]),
        (r"\text{4:30p.m.}", [r"4:30 \text{ p.m.}"], [r"4:30 \text{ a.m.}"]),
        (r"12^{\mathrm{th}}\text{ grade}", ["12", r"12^{\text{th}}"], ["11"]),
        ("abc", ["abc"], ["cba"]),
    ],
)
def test_mathematics_in_a_box(expected, right, wrong):
    def verdict(answer):
        return is_correct(
            rf"First \boxed{{77}} looks likely. In step 3 we get \(\boxed{{{answer}}}\), for 9 cases.", expected
        )

    assert [answer for answer in right + wrong if verdict(answer)] == right


@pytest.mark.parametrize(
    "text",
    [
        r"Final Answer: The final answer is $\frac{\sqrt{2}}{2}$. I hope it is correct.",
        r"Thus the answer is \[ \frac{1}{\sqrt2} \]",
        r"With $n = 3$, the length is $\sqrt{2}/2$.",
        r"\frac{\sqrt2}{2}",
        r"\boxed{\frac{\sqrt{2}}{2}",
    ],
)
def test_mathematics_outside_a_box(text):
    assert is_correct(text, r"\frac{\sqrt{2}}{2}")
    assert not is_correct(text, r"\frac{\sqrt{3}}{2}")


def test_an_endless_formula_is_wrong_and_the_next_is_still_compared(monkeypatch):
    with ThreadPoolExecutor(1) as pool:
        with monkeypatch.context() as patch:
            patch.setattr(algebra, "PATIENCE", 0.5)
            assert not pool.submit(is_correct, r"\boxed{9^{9^{9^{9}}}}", "7").result()
        assert pool.submit(is_correct, r"\boxed{\sqrt{49}}", "7").result()


CALL = {"name": "f", "arguments": {"a": 1, "b": "X"}}


@pytest.mark.parametrize(
    ("name", "output", "expected", "score"),
    [
        ("exact", "12.0", "12", 0),
        ("exact", {"label": "Refund"}, "refund", 1),
        ("exact", [1, 2], "[1,2]", 1),
        ("exact", "[2, 1]", "[1,2]", 0),
        ("number", '"12.0"', "12", 1),
        ("math", "1 + 2x", "2x+1", 1),
        ("f1", "the Denver Broncos team", "Denver Broncos.", 0.8),
        ("f1", "Broncos", ["Panthers", "the Broncos"], 1),
        ("f1", "", "Broncos", 0),
        ("json", '```json\n{"b": " x", "a": 1.0, "c": null}\n```', {"a": 1, "b": "X"}, 1),
        ("json", {"a": True, "b": "X", "c": 3}, {"a": 1, "b": "X"}, 1 / 3),
        ("json", {"a": 3.0, "b": 7}, {"a": "3", "b": "007"}, 0.5),
        ("json", "no idea", {"a": None}, 0),
        ("json", "{}", {}, 1),
        ("tool_call", [ToolCall("id", "f", {"b": "x", "a": 1.0})], CALL, 1),
        ("tool_call", [ToolCall("id", "F", CALL["arguments"])], CALL, 0),
        ("tool_call", [ToolCall("id", "f", CALL["arguments"])] * 2, CALL, 0),
        ("tool_call", "I cannot.", CALL, 0),
        ("tool_call", "I cannot.", "no call", 1),
    ],
)
def test_scorers(name, output, expected, score):
    assert scorer_for(name, []).score(output, expected) == pytest.approx(score)


@pytest.mark.parametrize(
    ("answers", "name"),
    [
        (["1", "2.5"], "number"),
        (["A", "(b)"], "choice"),
        (["refund", "late"], "exact"),
        (["1", "late"], "auto"),
        (["1", r"\sqrt2"], "math"),
        ([{"a": 1}], "json"),
        ([CALL, "no call"], "tool_call"),
    ],
)
def test_the_scorer_suits_the_answers(answers, name):
    assert scorer_for(None, answers).name == name


def test_a_function_scores_parsed_calls_and_a_built_in_still_reads():
    scorer = scorer_for(lambda call, expected: call["arguments"]["a"] in expected["arguments"]["a"], [CALL])
    assert scorer.score([ToolCall("id", "f", {"a": 2})], {"name": "f", "arguments": {"a": [1, 2]}}) == 1
    assert scorer.read([ToolCall("id", "f", CALL["arguments"])]) == scorer.read(CALL) is not None
    for function, message in [(lambda *_: 7, "from 0 to 1; got 7"), (lambda *_: 1 / 0, "ZeroDivisionError")]:
        with pytest.raises(InvalidInputError, match=message):
            scorer_for(function, ["a"]).score("a", "a")


def test_intervals():
    wilson = intervals.accuracy([1] * 80 + [0] * 20)
    assert (wilson.value, wilson.low, wilson.high) == pytest.approx((80, 71.12, 86.66), abs=0.01)
    # 15 gains and 5 losses in 100: (10 +- 1.96 * sqrt(21 - 100 / 102)) / 102
    paired = intervals.difference([1] * 15 + [0] * 85, [0] * 15 + [1] * 5 + [0] * 80)
    assert (paired.value, paired.low, paired.high) == pytest.approx((10, 1.21, 18.40), abs=0.01)
    assert intervals.difference([1] * 5, [1] * 5).high > 20
