"""The voters. Defining a subclass of `Voter` is all that it takes for fits and files to know it."""

from ensembles.deciding.voters import generate, choices, likelihood, neighbours, passages, word_passages, tools  # noqa: F401, I001  (tried in this order)
