"""An ensemble behind OpenAI's HTTP API. It only translates, and only `ensembles serve` imports it."""
