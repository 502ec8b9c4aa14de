"""PToco (Bian et al., 2025): the vote and its rounds. No tensors and no threads; start with `vote`."""
