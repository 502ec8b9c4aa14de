"""One member has nobody to align with, so its rounds are plain decoding: whole tokens, greedy or sampled."""

from ensembles.ptoco import filters, sampling
from ensembles.ptoco.decoding import Decoding
from ensembles.ptoco.filters import Filter
from ensembles.ptoco.rules import GreedyRule, SamplingRule
from ensembles.ptoco.state import MemberState
from ensembles.ptoco.vote import Ballot, Group, PrefixRule, pick, tally
from ensembles.runtime.queries import TopK


class Solo(Decoding):
    @property
    def _wants_logits(self) -> bool:
        return self._call.temperature > 0 or super()._wants_logits

    def _new_rule(self) -> PrefixRule:
        return (SamplingRule if self._call.temperature else GreedyRule)(*self._ensemble.ballot_limits)

    def _top(self, state: MemberState) -> TopK:
        if not (self._call.temperature and state.top()):
            return super()._top(state)
        limits = self._ensemble.top_k, self._ensemble.threshold
        return self._distribution(state).to_draw_from(self._depth, self._call, *limits, self._rng)

    def _filters(self) -> list[Filter]:
        return [filters.allowed_by(self._grammar)] if self._grammar else []

    def _choose(self, ballots: list[Ballot], groups: list[Group]) -> bytes:
        return pick(groups, 1 if self._call.temperature else 0, self._rng).prefix  # `_top` has applied the temperature

    def _odds(self, tops: list[TopK], groups: list[Group], winner: bytes) -> Ballot:
        """The member's own probabilities, before penalties and temperature."""
        (state,), own = self.states, dict(self.states[0].top())
        if unlisted := [token for token, _ in tops[0] if token not in own]:
            p = sampling.Distribution.of([], state.logits(), self._ensemble.softmax_temperature).probabilities()
            own |= {token: float(p[token]) for token in unlisted}
        return tally(self._filtered([list(own.items())])[0])

    def _append(self, text: bytes, proposed: TopK | None) -> bytes:
        self.states[0].read(text, proposed)
        return text

    def _is_spent(self) -> bool:
        return self.states[0].context.written >= self._call.max_tokens
