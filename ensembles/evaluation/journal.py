"""What `eval` saves for each row."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Record:
    method: str
    seed: int
    row: int
    text: str
    correct: bool
    input_tokens: int
    output_tokens: int
    seconds: float
    """Wall time since the row before it finished. Rows run together, so only the sum means something."""
