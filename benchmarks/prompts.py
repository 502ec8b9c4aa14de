"""Prompts of three kinds: word problems, answers from retrieved text, and open prose."""

WORD_PROBLEMS = [
    "A bakery makes 144 rolls and packs them in bags of 12. It sells 7 bags at $5 each in the morning and the rest "
    "at $3 each in the evening. How much does it take in? Explain every step.",
    "A train covers 210 km in 3 hours, waits for 30 minutes, and then covers 160 km in 2 hours. What is its average "
    "speed over the whole trip? Explain every step.",
]

PASSAGE = (
    "The Orrin Valley footbridge opened in May 1998 after three years of work. It spans 212 metres between the "
    "villages of Eastmoor and Kell, and hangs from two steel towers that are each 41 metres tall. The engineer, "
    "Mara Lindqvist, chose a timber deck because it is quiet underfoot and easy to replace. Inspectors close the "
    "bridge for one week every October to check the cables and tighten the bolts. Cyclists must dismount, and the "
    "gates shut whenever the wind passes 70 kilometres an hour. About 90,000 people cross it each year, most of "
    "them on the way to the Saturday market in Kell."
)
RAG = [
    f"Context:\n{PASSAGE}\n\nUsing only the context, describe the bridge in full detail, with every figure given.",
    f"Context:\n{PASSAGE}\n\nUsing only the context, list six facts about the bridge, each as a full sentence.",
]

PROSE = [
    "Write a story about a lighthouse keeper who finds a message in a bottle.",
    "Write an essay on why cities should plant more trees.",
]

KINDS = {"word problems": WORD_PROBLEMS, "RAG answers": RAG, "open prose": PROSE}

SHORT = ["Explain how tides work.", "Describe a busy railway station.", "How is bread made?", "What is a compiler?"]
TOPICS = ["volcanoes", "chess", "honey bees", "the printing press", "jazz", "glaciers"]
MIXED = [*WORD_PROBLEMS, *RAG, *PROSE, *SHORT, *(f"Say in one sentence what you know of {t}." for t in TOPICS)]

EXAMPLES = [
    {
        "question": f"{name} has {a} {things} and is given {b} more. Then {name} loses {c}. How many are left?",
        "answer": f"After the gift there are {a} + {b} = {a + b}. Then {a + b} - {c} = {a + b - c}. "
        f"The answer is {a + b - c}.",
    }
    for name, things, a, b, c in zip(
        ["Ann", "Bo", "Cy", "Di", "Ed", "Flo", "Gus", "Hal", "Ivy"],
        ["pens", "cards", "shells", "coins", "stamps", "beads", "nuts", "keys", "cups"],
        range(23, 99, 7),
        range(11, 99, 5),
        range(4, 99, 3),
        strict=False,
    )
]
QUESTIONS = [
    "A shelf holds 48 books. Tom adds 17 and then lends 9 to friends. How many books are on the shelf?",
    "A bus leaves with 31 people. At the first stop 14 get on, and at the next 22 get off. How many are on the bus?",
    "Mia bakes 36 muffins, sells 19, and bakes 24 more. How many muffins does she have?",
]
