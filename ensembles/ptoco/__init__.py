"""PToco (Bian et al., 2025): models vote on tokens. Start with `vote`; `ensemble` has the class."""
