"""Lark terminals for JSON numbers within bounds."""

from collections.abc import Iterable
from decimal import Decimal

BOUNDS = ("minimum", "exclusiveMinimum", "maximum", "exclusiveMaximum")

_WHOLE = "(0|[1-9][0-9]*)"
_PLAIN = rf"{_WHOLE}(\.[0-9]+)?"
_MANTISSA = r"[1-9](\.[0-9]+)?"
_FINITE = "[eE](-[0-9]{1,3}|\\+?([0-2]?[0-9]?[0-9]|30[0-8]))"
# Serializers write no exponent this small, and with one an illegal 2.5 could become a legal 2.5e1.
_NEEDLESS = "/.*[eE][+-]?0*[0-2]/"


def within(bounds: Iterable[tuple[str, float]], *, integer: bool) -> str:
    limits = [_bounded(keyword, Decimal(str(bound))) for keyword, bound in bounds]
    if integer:
        return " & ".join(["/0|-?[1-9][0-9]*/", *limits])
    if not limits:
        return f"/-?{_PLAIN}({_FINITE})?/"
    return " & ".join([f"/-?({_PLAIN}|{_MANTISSA}{_FINITE})/", f"~{_NEEDLESS}", *limits])


def exactly(number: float, *, integer: bool) -> str:
    if integer:
        return f'"{int(number)}"'
    value = Decimal(str(number))
    return f'("-" {_equal(value.copy_abs())})' if value < 0 else _equal(value.copy_abs())


def _bounded(keyword: str, bound: Decimal) -> str:
    size = bound.copy_abs()
    equal = f'("-"{"" if bound else "?"} {_equal(size)})' if bound <= 0 else _equal(size)
    above = _above(size) if bound >= 0 else f'~("-" ({_above(size)} | {_equal(size)}))'
    return {
        "minimum": f"({above} | {equal})",
        "exclusiveMinimum": f"({above})",
        "maximum": f"~({above})",
        "exclusiveMaximum": f"~({above} | {equal})",
    }[keyword]


def _equal(size: Decimal) -> str:
    scientific = f"|{_same(_mantissa(size))}[eE]{_exponent(size.adjusted())}" if abs(size.adjusted()) > 2 else ""
    return f"/{_same(size)}{scientific if size else ''}/"


def _above(size: Decimal) -> str:
    """The unsigned numbers that are greater."""
    if not size:
        return "/[0-9.]*[1-9].*/"
    power = size.adjusted()
    if power >= 0:
        higher = rf"/\+?0*/ (/{_greater(Decimal(power))}/ & /[0-9]+/)"
    else:
        higher = rf"(/\+?[0-9]+/ | /-0*/ (/{_WHOLE}/ & ~/{_greater(Decimal(-power - 1))}/))"
    same_power = f"/({_greater(_mantissa(size))})[eE]{_exponent(power)}/"
    return f"(/{_greater(size)}/ | {same_power} | /{_MANTISSA}[eE]/ {higher})"


def _mantissa(size: Decimal) -> Decimal:
    digits = size.as_tuple().digits
    return Decimal((0, digits, 1 - len(digits)))


def _exponent(power: int) -> str:
    return ("-" if power < 0 else r"\+?") + f"0*{abs(power)}"


def _digits(size: Decimal) -> tuple[str, str]:
    whole, _, fraction = f"{size:f}".partition(".")
    return whole, fraction.rstrip("0")


def _same(size: Decimal) -> str:
    whole, fraction = _digits(size)
    return rf"{whole}\.{fraction}0{{0,20}}" if fraction else rf"{whole}(\.0{{1,20}})?"


def _greater(size: Decimal) -> str:
    """Without an exponent: a longer whole part, or a higher digit at the first place that differs."""
    whole, fraction = _digits(size)
    wholes = [f"[1-9][0-9]{{{len(whole)},}}"]
    wholes += [f"{start}[0-9]{{{len(whole) - place - 1}}}" for place, start in _raised(whole)]
    fractions = [*(start for _, start in _raised(fraction)), f"{fraction}0*[1-9]"]
    return rf"({'|'.join(wholes)})(\.[0-9]+)?|{whole}\.({'|'.join(fractions)})[0-9]*"


def _raised(digits: str) -> list[tuple[int, str]]:
    return [(place, f"{digits[:place]}[{int(digit) + 1}-9]") for place, digit in enumerate(digits) if digit != "9"]
