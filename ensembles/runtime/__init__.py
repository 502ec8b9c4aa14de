"""What a pass holds and what stays cached, in plain Python. `torch/` runs those passes."""
