"""Words, sentences, the leaves of JSON values, and passages."""
