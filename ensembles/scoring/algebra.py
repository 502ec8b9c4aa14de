"""Whether two formulas are equal, by math-verify.

A reply can hold a formula that takes for ever to work out, and no thread can be stopped, so this file runs as a
process of its own, which ends itself when a comparison takes too long.
"""

import atexit
import faulthandler
import functools
import json
import re
import subprocess
import sys

from ensembles.errors import EnsembleError
from ensembles.runtime.forks import Lock, renew_after_fork

PATIENCE = 10.0  # seconds
LONGEST = 1000  # characters
DECIMALS = 15  # math-verify's own 6 would take 0.3333333 for a third
_BASE = re.compile(r"\d_\{?(\d+)")


class _Checker:
    def __init__(self) -> None:
        self._lock = Lock()
        self.renew()
        renew_after_fork(self)
        atexit.register(self.close)

    def renew(self) -> None:
        self._process: subprocess.Popen[str] | None = None

    def close(self) -> None:
        if process := self._process:
            self._process = None
            process.kill()
            process.communicate()

    def equal(self, answer: str, expected: str) -> bool:
        with self._lock:
            verdict = ""
            try:
                if not self._process and not self._ask("1", "1", patience=300):
                    raise EnsembleError("Comparing formulas needs math-verify: pip install math-verify.")
                verdict = self._ask(answer, expected, PATIENCE)
            finally:
                if not verdict:
                    self.close()
        return verdict == "True"

    def _ask(self, answer: str, expected: str, patience: float) -> str:
        """Empty if the process has ended."""
        self._process = process = self._process or subprocess.Popen(
            [sys.executable, "-P", "-c", f"import sys; sys.path[:] = {sys.path!r}; import {__name__} as m; m.serve()"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            start_new_session=True,  # Ctrl-C must not pass for a verdict
        )
        assert process.stdin and process.stdout
        print(json.dumps([answer, expected, patience]), file=process.stdin, flush=True)
        return process.stdout.readline().strip()


_checker = _Checker()


@functools.lru_cache(maxsize=2**14)
def equal(answer: str, expected: str) -> bool:
    own, wanted = (set(_BASE.findall(text)) for text in (answer, expected))
    if own and wanted and own != wanted:  # math-verify drops a number's base
        return False
    return max(len(answer), len(expected)) <= LONGEST and _checker.equal(answer, expected)


def serve() -> None:
    from math_verify import LatexExtractionConfig, LatexNormalizationConfig, parse, verify

    # Its own list of units would read 4t as 4.
    spelling = LatexNormalizationConfig(basic_latex=True, units=False, malformed_operators=True, nits=True, boxed="all")
    reading = [LatexExtractionConfig(boxed_match_priority=0, normalization_config=spelling)]
    for line in sys.stdin:
        *formulas, patience = json.loads(line)
        faulthandler.dump_traceback_later(patience, exit=True)
        answer, expected = (
            parse(rf"\boxed{{{text}}}", reading, extraction_mode="first_match", parsing_timeout=None)
            for text in formulas
        )
        verdict = verify(expected, answer, float_rounding=DECIMALS, allow_set_relation_comp=True, timeout_seconds=None)
        faulthandler.cancel_dump_traceback_later()
        print(bool(verdict), flush=True)
