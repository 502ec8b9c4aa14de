"""From what the voters said to a winner and its confidence. Confidence is made nowhere else."""
