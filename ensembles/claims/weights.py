"""The log-odds that each feature adds. `python -m benchmarks.claims --fit` prints them."""

WEIGHTS: dict[str, dict[str, float]] = {
    "sentence": {"constant": 3.0, "entailment": 0.4, "share of new words": -3.0, "new words": -0.5},
    "sentence by words": {"constant": 3.0, "share of new words": -4.0, "new words": -0.7},
    "phrase": {"constant": 1.0, "entailment": 0.5, "share of new words": -4.0, "share of the question": 1.0},
    "phrase by words": {"constant": 0.0, "share of new words": -4.0, "share of the question": 2.0},
    "reply": {"constant": 0.0, "all claims": 1.0},
    "reply by words": {"constant": 0.0, "all claims": 1.0},
}
