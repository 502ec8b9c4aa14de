import pytest

from ensembles.claims.values import Match, Values, values_in


@pytest.mark.parametrize(
    ("evidence", "given"),
    [
        ("It holds 12,500 pallets.", 12500),
        ("It holds 12 500 pallets.", "12,500"),
        ("Returns take thirty days.", "30"),
        ("Returns take 14 days.", "two weeks"),
        ("It costs $1,250.50.", 1250.5),
        ("It weighs 0.5 kg.", "500 g"),
        ("It sold 5 million copies.", 5_000_000),
        ("It sold 1,234,567 copies.", "1.2 million"),
        ("It sold 12,345 copies.", "about 12,000"),
        ("It made 1.2 billion dollars.", "$1.2B"),
        ("The war of 1939\N{EN DASH}45.", 1945),
        ('{"rate": 0.15}', "15%"),
        ("发邮件给bob@example.org", "bob@example.org"),
        ("It was built in 1994.", "the 1990s"),
        ("The rate is five percent.", "5%"),
        ("Keep it at \N{MINUS SIGN}20 °C.", -20),
        ("Bake for 10-15 minutes.", 15),
        ("We fly on May 20th, 2024.", "2024-05-20"),
        ("We fly on 2024-05-20T17:00:00.", "20 May"),
        ("We fly on 2024-05-20T17:00:00.", "5 pm"),
        ("We fly on the 20th of May.", "2024-05-20"),
        ("It opened on 3/14/1998.", 1998),
        ("It closes at noon.", "12:00"),
        ("My booking is ZFA04Y.", "zfa04y"),
        ("Write to Mara@example.org.", "mara@example.org"),
        ("See /etc/app/main.conf.", "/etc/app/main.conf"),
        ("Call 555-123-4567.", "5551234567"),
        ("剂量是十五毫克。", 15),
    ],
)
def test_a_value_is_found_however_it_is_written(evidence, given):
    assert Values([evidence]).look_up(given) == Match("found")


@pytest.mark.parametrize(
    ("evidence", "given"),
    [
        ("Keep it at -20 degrees.", 20),
        ("Take 50 mg.", "50 g"),
        ("It costs 50 euros.", "$50"),
        ("It holds 12,500 pallets.", 500),
        ("It sold 12,345 copies.", "12,000"),
        ("It opens at 9 am.", "9 pm"),
        ("We fly on May 20, 2024.", "2023-05-20"),
        ("Your flight is HAT136.", 136),
        ("Card 12345678901234567890.", "12345678901234567891"),
        ("剂量是十五毫克。", "五十"),
    ],
)
def test_another_value_is_not_found(evidence, given):
    assert Values([evidence]).look_up(given).status != "found"


def test_a_near_miss_names_the_value_that_was_meant():
    values = Values(["I am mia_li_3668, and I fly on May 20, 2024."])
    assert values.look_up("mia_li_3686") == Match("near", "mia_li_3668")
    assert values.look_up("2024-05-21") == Match("near", "May 20, 2024")
    assert values.look_up("QX77ZZ") == Match("absent")
    assert values.look_up("economy") is None


def test_separators_and_number_words_follow_the_language():
    assert [value.amount for value in values_in("1.500 Gäste zahlen 2,5 Euro für dreißig Tage", "de")] == [
        1500,
        2.5,
        30,
    ]
    assert [value.amount for value in values_in("1.500 litres for one of the 1,500 guests")] == [1.5, 1500]
