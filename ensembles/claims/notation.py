"""The ways in which people write numbers, units and months."""

import re

from text_to_num import alpha2digit

from ensembles.text.language import OTHER

_MONTHS = (
    "january jan januar janvier enero gennaio janeiro januari",
    "february feb februar février febrero febbraio fevereiro februari",
    "march mar märz mars marzo março maart",
    "april apr avril abril aprile",
    "may mai mayo maggio maio mei",
    "june jun juni juin junio giugno junho",
    "july jul juli juillet julio luglio julho",
    "august aug août agosto augustus",
    "september sep sept septembre septiembre settembre setembro",
    "october oct oktober octobre octubre ottobre outubro",
    "november nov novembre noviembre novembro",
    "december dec dezember décembre diciembre dicembre dezembro",
)
MONTHS = {name: month for month, names in enumerate(_MONTHS, 1) for name in names.split()}
_SCALES = {
    10**3: "k thousand tausend",
    10**6: "million millions millionen millones milioni milhões miljoen mio",
    10**9: "billion bn milliard milliards milliarde milliarden miliardi miljard mrd",
    10**12: "trillion",
}
SCALES = {name: scale for scale, names in _SCALES.items() for name in names.split()}
_UNITS: dict[str, dict[str, float]] = {
    "mass": {
        "mcg µg microgram": 1e-6,
        "mg milligram": 1e-3,
        "g gram gramm": 1,
        "kg kilogram kilo": 1e3,
        "oz ounce": 28.35,
    },
    "length": {
        "mm millimeter millimetre": 1e-3,
        "cm centimeter centimetre": 0.01,
        "meter metre": 1,
        "km kilometer kilometre": 1e3,
        "inch inches": 0.0254,
        "ft foot feet": 0.3048,
        "mile": 1609.344,
    },
    "volume": {"ml milliliter millilitre": 1e-3, "liter litre": 1, "tsp teaspoon": 0.005, "tbsp tablespoon": 0.015},
    "duration": {
        "ms millisecond": 1e-3,
        "sec second sekunden": 1,
        "min minute minuten minuto": 60,
        "h hr hour stunde stunden heure hora": 3600,
        "day tag tage tagen jour día": 86400,
        "week woche wochen semaine semana": 604800,
        "month monat monate monaten mois meses": 2629800,
        "yr year jahr jahre jahren ans año": 31557600,
    },
    "data": {"kb kilobyte": 1e3, "mb megabyte": 1e6, "gb gigabyte": 1e9, "tb terabyte": 1e12},
    "share": {"% percent prozent": 0.01},
    "dollars": {"$ usd dollar": 1, "cent": 0.01},
    "euros": {"€ eur euro": 1},
    "pounds": {"£ gbp lb pound": 1},
    "yen": {"¥ jpy yen": 1},
    "celsius": {"°c celsius": 1},
    "fahrenheit": {"°f fahrenheit": 1},
}
UNITS = {
    name + plural: (measure, size)
    for measure, units in _UNITS.items()
    for names, size in units.items()
    for name in names.split()
    for plural in ("", "s")
}
"""What each unit measures, and its size."""

_SIGNS = str.maketrans("\u2212\u2013\u00a0\u202f\u2009\u2019", "--   '")
# text2num would read the scale of "5 million" as a number of its own, and a "second" as an ordinal.
_KEPT = re.compile(rf"(\d ?(?:{'|'.join(SCALES)})\b|\b(?:seconds?|hundreds|thousands|[mb]illions)\b)", re.IGNORECASE)
_SHORT_SCALE = re.compile(r"([$€£¥]\d[\d.,]*) ?([MBmb])\b")
_YEARS = re.compile(r"\b(1[5-9]|20)(\d\d)[-\u2013](\d\d)\b(?!-)")  # as in 1939-45
_CLOCK = {"noon": "12 pm", "midday": "12 pm", "midnight": "12 am"}
_HAN_DIGITS = dict(zip("零一二三四五六七八九两", [*range(10), 2], strict=True))
_HAN_SCALES = {"十": 10, "百": 100, "千": 1000, "万": 10**4, "亿": 10**8}
_OTHER_WORDS = re.compile(r"\b(?:noon|midday|midnight)\b|[一二三四五六七八九两十][零一二三四五六七八九两十百千万亿]*")


def in_digits(text: str, language: str, *, ones: bool = False) -> str:
    """The text with its numbers in words written in digits."""
    text = _SHORT_SCALE.sub(lambda found: f"{found[1]} {'billion' if found[2] in 'Bb' else 'million'}", text)
    text = _YEARS.sub(
        lambda found: f"{found[1]}{found[2]}-{found[1]}{found[3]}" if found[3] > max(found[2], "12") else found[0], text
    )
    parts = _KEPT.split(text if text.isascii() else text.translate(_SIGNS).encode(errors="replace").decode())
    code = "en" if language == OTHER else language
    parts[::2] = [alpha2digit(part, code, 0 if ones else 2) for part in parts[::2]]
    return _OTHER_WORDS.sub(lambda found: _CLOCK.get(found[0]) or _from_han(found[0], ones), "".join(parts))


def amounts(digits: str, language: str) -> list[float]:
    """What digits with separators may mean, the likelier first. Empty if they are no number, as in "1.2.3"."""
    digits = digits.replace(" ", "").replace("'", "")
    if digits.isdecimal():
        return [float(digits)]
    readings = []
    for group, point in (",.", ".,") if language in ("en", OTHER) else (".,", ",."):
        if re.fullmatch(
            rf"(?:[1-9]\d{{0,2}}(?:[{group}]\d\d\d?)*[{group}]\d{{3}}|\d*)(?:[{point}]\d+)?(?:[eE]-?\d+)?", digits
        ):
            readings.append(float(digits.replace(group, "").replace(point, ".")))
    return readings if language == OTHER else readings[:1]


def _from_han(numeral: str, ones: bool) -> str:
    if numeral == "一" and not ones:
        return numeral
    total = section = digit = 0
    for character in numeral[:30]:
        if character in _HAN_DIGITS:
            digit = 10 * digit + _HAN_DIGITS[character]
        elif (scale := _HAN_SCALES[character]) < 10**4:
            section, digit = section + (digit or 1) * scale, 0
        else:
            total, section, digit = total + (section + digit) * scale, 0, 0
    return str(total + section + digit)
