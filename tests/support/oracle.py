"""PToco the slow and obvious way: no cache, no batch, no draft, and the whole text tokenized again every round.

It shares only the table of token bytes with the library, and the splitting of an unfinished character.
"""

import codecs

import torch

from ensembles.members.tokens.pretrained import load_vocabulary
from tests.support.tiny import uncached

END = b"\xff"


def naive_ptoco(members, prompt, rounds, weights=None, top_k=5, threshold=0.05, softmax_temperature=1.0):
    """`members` are (model, tokenizer) pairs. Returns what each round emitted."""
    vocabularies = [load_vocabulary("", tokenizer, model.generation_config) for model, tokenizer in members]
    weights = weights or [1.0] * len(members)
    emitted, ballots = [], [{} for _ in members]
    while len(emitted) < rounds and END not in emitted:
        text = prompt.encode() + b"".join(emitted)
        rankings = {}
        for i, (model, tokenizer) in enumerate(members):
            if not ballots[i]:
                probabilities = uncached(model, _tokens(tokenizer, vocabularies[i], text), softmax_temperature)
                rankings[i] = _ranking(probabilities, vocabularies[i], text)
        may_end = emitted or all(ranked[0][0] == END for ranked in rankings.values())
        for i, ranked in rankings.items():
            ballots[i] = _ballot([(c, p) for c, p in ranked if may_end or c != END], top_k, threshold)
        emitted.append(naive_winner(ballots, weights) if any(ballots) else END)
        ballots = [_rest(ballot, emitted[-1]) for ballot in ballots]
    return emitted


def naive_winner(ballots, weights):
    favourites = {max(ballot, key=ballot.get) for ballot in ballots if ballot}
    if len(favourites) == 1:
        return favourites.pop()
    candidates = [candidate for ballot in ballots for candidate in ballot]
    scores = {}
    for ballot, weight in zip(ballots, weights, strict=True):
        for candidate, p in ballot.items():
            root = min((other for other in candidates if candidate.startswith(other)), key=len)
            scores[root] = scores.get(root, 0) + weight * p
    return max(scores, key=scores.get)


def _tokens(tokenizer, vocabulary, text):
    whole, used = codecs.utf_8_decode(text, "strict", False)
    unfinished = text[used:]
    if unfinished and whole.endswith(" "):
        whole, unfinished = whole[:-1], b" " + unfinished
    return tokenizer.encode(whole) + vocabulary.encode_text(unfinished)


def _ranking(probabilities, vocabulary, text):
    ranked = []
    for p, token in zip(*(column.tolist() for column in probabilities.topk(20)), strict=True):
        candidate = END if token in vocabulary.end_tokens else vocabulary.piece(token)
        if candidate and _is_text(text, candidate):
            ranked.append((candidate, p))
    return ranked


def _ballot(ranked, top_k, threshold):
    kept = [(c, p) for c, p in ranked[:top_k] if p >= (max(0.3, threshold) if c == b" " else threshold)]
    ballot = {}
    for candidate, p in kept or ranked[:1]:
        ballot[candidate] = ballot.get(candidate, 0) + p
    return ballot


def _is_text(text, candidate):
    try:
        codecs.utf_8_decode(text if candidate == END else text + candidate, "strict", candidate == END)
    except UnicodeDecodeError:
        return False
    return True


def _rest(ballot, winner):
    longer = {} if winner in ballot else {c[len(winner) :]: p for c, p in ballot.items() if c.startswith(winner)}
    return {remainder: p / sum(longer.values()) for remainder, p in longer.items()}


def naive_score(model, tokenizer, prompt, continuation, end):
    """The log-probability of the tokens that reach past the prompt, and their number, from one stock pass."""
    encoded = tokenizer(prompt + continuation, return_offsets_mapping=True)
    tokens = encoded.input_ids + [tokenizer.eos_token_id] * end
    counted = [i for i, (_, stop) in enumerate(encoded.offset_mapping) if stop > len(prompt)] + [len(tokens) - 1] * end
    with torch.no_grad():
        logprobs = model(torch.tensor([tokens]), use_cache=False).logits[0].float().log_softmax(-1)
    return sum(logprobs[i - 1, tokens[i]].item() for i in counted), len(counted)
