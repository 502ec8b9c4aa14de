"""One scheduler merges all ensembles' jobs into passes. A `Client` is one ensemble's way in, and returns `Handle`s."""
