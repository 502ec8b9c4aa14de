"""Random schemas, values that fit them, and the ways in which JSON can spell those."""

import json

ALPHABET = 'abZ09 _-/\\"\n\t\b\x00\x7f<{,:ü猫\u2028😀𝄞'
SPACINGS = [
    {"inside": "", "comma": ",", "colon": ":"},
    {"inside": "", "comma": ", ", "colon": ": "},
    {"inside": " ", "comma": " , ", "colon": " : "},
    *(
        {"inside": end, "comma": f",{end}", "colon": ": ", "indent": indent}
        for end, indent in [("\n", "  "), ("\r\n", "    "), ("\n", "\t")]
    ),
]


def text(rng, least=0, most=5, alphabet=ALPHABET):
    return "".join(rng.choices(alphabet, k=rng.randint(least, most)))


def scalar(rng):
    """A schema and a value that fits it."""
    word, whole = text(rng), rng.randint(-(10 ** rng.randint(0, 20)), 10 ** rng.randint(0, 20))
    low, real, high = sorted(round(rng.uniform(-9, 9), rng.randint(0, 4)) * 10.0 ** rng.randint(-9, 18) for _ in "abc")
    return rng.choice(
        [
            ({"type": "string"}, word),
            ({"type": "string", "minLength": len(word), "maxLength": len(word)}, word),
            ({"type": "string", "pattern": r'^[a-zü"/😀-😎]+\d?$', "maxLength": 6}, text(rng, 1, 5, 'aü"/😀😎') + "7"),
            ({"type": "string", "pattern": r"\p{Han}"}, f"{word}猫{word}"),
            ({"type": "string", "format": "date-time"}, "2024-02-29T09:30:00" + rng.choice(["", "Z", ".25+01:00"])),
            ({"type": "string", "format": "unheard-of"}, word),
            ({"enum": [text(rng), word, 3, None]}, word),
            ({"const": {"a": [word, real], word: None}}, {"a": [word, real], word: None}),
            ({"type": "integer", "minimum": whole - rng.randint(0, 99), "exclusiveMaximum": whole + 1}, whole),
            ({"type": "number"}, real),
            ({"type": "number", "minimum": low, "maximum": high}, real),
            ({"type": "number", "minimum": real, "maximum": real}, real),
            ({"type": ["boolean", "null"]}, rng.choice([True, False, None])),
            ({"type": "object", "properties": {}}, {word: [real, {"b": word}]}),
        ]
    )


def record(rng, definitions, depth=0):
    fields = {text(rng, 1): _part(rng, definitions, depth + 1) for _ in range(rng.randint(1, 4))}
    written = rng.sample(list(fields), rng.randint(0, len(fields)))
    properties = {name: schema for name, (schema, _) in fields.items()}
    schema = {"type": "object", "properties": properties, "required": [n for n in written if rng.random() < 0.5]}
    return schema, {name: fields[name][1] for name in written}


def _part(rng, definitions, depth):
    if depth > 3 or rng.random() < 0.4:
        return scalar(rng)
    if rng.random() < 0.4:
        return record(rng, definitions, depth)
    (schema, value), (other, second) = _part(rng, definitions, depth + 1), scalar(rng)
    definitions[name := f"d{len(definitions)}"] = schema
    return rng.choice(
        [
            ({"$ref": f"#/$defs/{name}"}, value),
            ({"anyOf": [other, schema]}, value),
            ({"allOf": [schema, {"not": {"const": "never"}}]}, value),
            ({"type": "array", "items": schema, "minItems": 1, "maxItems": 2}, [value] * rng.randint(1, 2)),
            ({"type": "array", "prefixItems": [other], "items": schema}, [second, value, value][: rng.randint(0, 3)]),
            ({"type": "object", "additionalProperties": schema}, {text(rng): value}),
        ]
    )


def spell(rng, value, spacing, depth=0):
    """Properties in any order, and each character escaped or not."""
    if isinstance(value, str):
        return '"' + "".join(_spell_character(rng, character) for character in value) + '"'
    if not isinstance(value, dict | list) or not value:
        return json.dumps(value)
    if isinstance(value, list):
        brackets, parts = "[]", [spell(rng, item, spacing, depth + 1) for item in value]
    else:
        items = rng.sample(list(value.items()), len(value))
        brackets = "{}"
        parts = [spacing["colon"].join(spell(rng, each, spacing, depth + 1) for each in item) for item in items]
    inside, indent = spacing["inside"], spacing.get("indent", "")
    body = spacing["comma"].join(indent * (depth + 1) + part for part in parts)
    return brackets[0] + inside + body + inside + indent * depth + brackets[1]


def _spell_character(rng, character):
    units = character.encode("utf-16-be").hex(" ", 2).split()
    escapes = ["".join(f"\\u{case(unit)}" for unit in units) for case in (str.lower, str.upper)]
    plain = json.dumps(character, ensure_ascii=False)[1:-1]
    return rng.choice([plain, plain.replace("/", "\\/"), *escapes])
