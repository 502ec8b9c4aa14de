"""One request from prompt to reply: the decoding, and what its text becomes."""

from collections.abc import Sequence

from ensembles.chat.turn import Turn
from ensembles.errors import EnsembleError, MemberError, MemberUnavailableError
from ensembles.options import CallOptions, EnsembleOptions
from ensembles.ptoco.decoding import Decoding
from ensembles.ptoco.voter import Seat, Voter
from ensembles.reply import Chunk, Dropout, MemberUsage, Reply, Usage


class Request:
    def __init__(
        self,
        seats: Sequence[Seat],
        ensemble: EnsembleOptions,
        call: CallOptions,
        turn: Turn,
    ) -> None:
        self.call = call
        self.decoding = Decoding(seats, ensemble, call, turn.grammar)
        self._carry_on = ensemble.on_member_error == "continue"
        self._output = turn
        self._opening = ""
        self._dropped: list[Dropout] = []

    @property
    def finished(self) -> bool:
        return self._output.stopped or self.decoding.finish_reason is not None

    def tokens_needed(self, voter: Voter) -> int:
        return min(voter.context.prompt_length + self.call.max_tokens, voter.window)

    def open_with(self, text: bytes) -> None:
        self._opening = self.decoding.write(text)

    def play(self) -> Chunk | None:
        chunk = self._output.feed(self._opening + self.decoding.play())
        self._opening = ""
        if not (chunk.text or chunk.reasoning):
            return None
        return chunk

    def lose(self, voter: Voter, error: Exception) -> None:
        """Go on without a member that failed if that is allowed, or else raise."""
        if not isinstance(error, EnsembleError) or isinstance(error, MemberError):
            kind = type(error) if isinstance(error, MemberError) else MemberError
            cause = error
            error = kind(f"{voter.member.name} failed: {cause if isinstance(cause, MemberError) else repr(cause)}")
            error.__cause__ = cause
        voter.present, voter.carried = False, {}
        others_remain = any(other.present for other in self.decoding.voters)
        if not (self._carry_on and others_remain and isinstance(error, MemberUnavailableError)):
            raise error
        self._dropped.append(Dropout(voter.member.name, self.decoding.rounds, str(error)))

    def last_chunk(self) -> Chunk:
        last = self._output.feed(self._opening, final=True)
        cut = self.decoding.finish_reason == "length" and not self._output.stopped
        content = self._output.content(cut=cut)
        calls = content.tool_calls
        members = [
            MemberUsage(voter.member.name, voter.context.prompt_length, voter.context.written)
            for voter in self.decoding.voters
        ]
        reply = Reply(
            text=content.text,
            finish_reason="length" if cut else "tool_calls" if calls else "stop",
            usage=Usage(members[0].input_tokens, members[0].output_tokens),
            reasoning=content.reasoning,
            tool_calls=calls,
            agreement=self.decoding.agreement,
            members=members,
            dropped=self._dropped,
            trace=self.decoding.trace,
        )
        return Chunk(last.text, last.reasoning, reply)
