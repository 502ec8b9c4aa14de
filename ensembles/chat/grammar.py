"""One grammar over the bytes that all members share, for JSON replies and tool calls."""

import re
import string
import time
from collections import Counter
from functools import cache, lru_cache

from llguidance import LLMatcher, LLParserLimits, LLTokenizer

from ensembles.chat.output import END_THINK, THINK
from ensembles.errors import EnsembleError
from ensembles.ptoco.vote import END, Ranking, tally

_LIKELY = f'"0:@.{string.ascii_letters}{string.digits}'.encode()
_PLAIN = bytes(dict.fromkeys(_LIKELY + bytes(range(0x21, 0x100)))).replace(b"\\", b"")
# A token that no member can write. A grammar allows it just before a text that it cannot end without.
_NEEDED = 256
NEEDED = f"<[{_NEEDED}]>"
_LONGEST_KEY = 200
_MANTISSA = re.compile(rb"(?<![^\s:,\[>])-?[1-9](\.\d+)?\Z")
# How the escapes of all but plain ASCII go on after the backslash.
_USUAL_ESCAPES = [
    *(bytes([letter]) for letter in b'n"\\/bfrt'),
    *(b"u%s%x" % (zeros, digit) for zeros in (b"", b"0") for digit in range(1, 16)),
    *(b"u00%x" % digit for digit in (0, 1, *range(8, 16))),
]
# These bound the work of one step, which all callers wait for.
_STEP_SECONDS = 0.5
_LIMITS = LLParserLimits(
    max_items_in_row=20_000,
    step_max_items=200_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=1_000_000,
    max_grammar_size=2_000_000,
    precompute_large_lexemes=False,
    verbose_errors=False,
)


class Grammar:
    def __init__(self, source: str, closer: bytes = b"") -> None:
        """`closer` ends a string that is not JSON, in which any byte may stand."""
        self._closer = closer
        self._matcher = _compiled(source).deep_copy()
        self._text = bytearray()
        self._tried = Counter[int]()
        self._check()

    @property
    def complete(self) -> bool:
        return self._matcher.is_accepting()

    @property
    def exhausted(self) -> bool:
        """Whether nothing more could follow."""
        return not any(self._allowed()[:256])

    def restrict(self, ranking: Ranking) -> Ranking:
        """Cut each candidate to its legal start, and give the legal ones all the probability.

        Cutting keeps the intent of a token that differs only in layout, such as a quote followed by a newline.
        """
        legal, deadline = [], time.thread_time() + _STEP_SECONDS
        for text, p in ranking:
            if time.thread_time() > deadline:
                raise EnsembleError("The schema is too ambiguous to follow: many of its alternatives overlap.")
            if (start := self._legal_start(text)) and (text == ranking[0][0] or not self._escapes_needlessly(start)):
                legal.append((start, p))
        legal = [(start, p) for start, p in legal if not self._needs_exponent(start)] or legal
        if legal == ranking:
            return ranking
        scale = sum(p for _, p in ranking) / sum(p for _, p in legal) if legal else 0.0
        return sorted(((text, p * scale) for text, p in tally(legal).items()), key=lambda item: -item[1])

    def forced(self) -> bytes:
        return self._matcher.compute_ff_bytes()

    def last_resort(self) -> bytes:
        """For when no member proposes anything legal: close whatever is open, so that the value comes to an end."""
        if self.complete:
            return END
        if self._text.lstrip().startswith(THINK.encode()) and END_THINK.encode() not in self._text:
            return END_THINK.encode()
        allowed = self._allowed()
        if self._closer and allowed[0]:
            return self._closer
        outside_string = allowed[ord("\t")]
        if outside_string and self._text.endswith((b",", b":")):
            return b" "
        closers = [bytes([byte]) for byte in (b"}],:" if outside_string else b"") if allowed[byte]]
        if text := self.forced() or next(iter(closers), b"") or self._needed_key() or b'"' * bool(allowed[ord('"')]):
            self._tried.clear()
            return text
        # Taking turns gets past a pattern such as a+b.
        byte = min(_in_order(allowed), key=self._tried.__getitem__)
        self._tried[byte] += 1
        return bytes([byte])

    def read(self, text: bytes) -> None:
        self._text += text
        self._matcher.consume_tokens(list(text))
        self._check()

    def _needed_key(self) -> bytes:
        """The rest of a required key that has been begun, or the whole of one: no optional value is made up."""
        begun = self._text[self._text.rfind(b'"') :]
        for written in (b"", bytes(begun) if len(begun) < _LONGEST_KEY else b""):
            matcher = self._matcher.deep_copy()
            matcher.rollback(len(written))
            if matcher.try_consume_tokens([_NEEDED, *written]) == 1 + len(written):
                key = bytearray(written)
                while len(key) < _LONGEST_KEY and (len(key) < 2 or not key.endswith(b'"')):
                    key.append(_in_order(matcher.compute_logit_bias())[0])
                    matcher.consume_token(key[-1])
                return bytes(key[len(written) :])
        return b""

    def _allowed(self) -> bytes:
        allowed = self._matcher.compute_logit_bias()
        self._check()
        return allowed

    def _legal_start(self, candidate: bytes) -> bytes:
        if candidate == END:
            return END if self.complete else b""
        start = candidate[: self._matcher.validate_tokens(list(candidate))]
        if start == candidate:
            return start
        # Neither half an escape nor more padding keeps anything of what the token meant.
        return b"" if start.isspace() and self._text[-1:].isspace() else start.rstrip(b"\\")

    def _escapes_needlessly(self, start: bytes) -> bool:
        """Any letter can be escaped, so a model whose word does not fit would take a backslash as its way out."""
        before, backslash, _ = start.partition(b"\\")
        if not backslash or self._text.endswith(backslash):
            return False
        probes = (before + backslash + escape for escape in _USUAL_ESCAPES)
        return all(self._matcher.validate_tokens(list(probe)) < len(probe) for probe in probes)

    def _needs_exponent(self, start: bytes) -> bool:
        """Where 1 is the most, 8.5 is a legal start, of 8.5e-7. A model that writes it hardly means that."""
        if not start[-1:].isdigit() or not _MANTISSA.search(self._text[-32:] + start):
            return False

        def goes_on(*tokens: int) -> bool:
            return self._matcher.validate_tokens([*start, *tokens]) == len(start) + len(tokens)

        return goes_on(*b"e-") and not any(map(goes_on, [*b" \n<", _byte_tokenizer().eos_token]))

    def _check(self) -> None:
        if self._matcher.is_error():
            raise EnsembleError(f"The grammar failed: {self._matcher.get_error().splitlines()[0]}")


def _in_order(allowed: bytes) -> list[int]:
    """The bytes that may come next; those that escape or pad only if there are no others."""
    for group in (_PLAIN, b" \\", range(0x20)):
        if options := [byte for byte in group if allowed[byte]]:
            return options
    raise EnsembleError("The grammar failed: nothing can follow what has been written.")


@lru_cache(maxsize=32)
def _compiled(source: str) -> LLMatcher:
    return LLMatcher(_byte_tokenizer(), source, log_level=0, limits=_LIMITS)


def can_start(source: str) -> bool | None:
    """Whether any text fits. None if llguidance cannot tell cheaply."""
    matcher = LLMatcher(_byte_tokenizer(), source, log_level=0, limits=LLParserLimits(verbose_errors=False))
    allowed = matcher.compute_logit_bias()
    if matcher.is_error():
        return False if "NoExtension" in matcher.get_error() else None
    return any(allowed[:256])


@cache
def _byte_tokenizer() -> LLTokenizer:
    return LLTokenizer("byte")
