"""Learning in use: the answers of `escalate_to` become rows, and a student takes over what it can promise."""
