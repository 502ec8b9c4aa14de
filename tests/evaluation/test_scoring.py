import pytest

from ensembles.evaluation import intervals
from ensembles.evaluation.scoring import is_correct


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
    ],
)
def test_is_correct(text, expected, right):
    assert is_correct(text, expected) is right


def test_intervals():
    wilson = intervals.accuracy([1] * 80 + [0] * 20)
    assert (wilson.value, wilson.low, wilson.high) == pytest.approx((80, 71.12, 86.66), abs=0.01)
    # 15 gains and 5 losses in 100: (10 +- 1.96 * sqrt(21 - 100 / 102)) / 102
    paired = intervals.difference([1] * 15 + [0] * 85, [0] * 15 + [1] * 5 + [0] * 80)
    assert (paired.value, paired.low, paired.high) == pytest.approx((10, 1.21, 18.40), abs=0.01)
    assert intervals.difference([1] * 5, [1] * 5).high > 20
