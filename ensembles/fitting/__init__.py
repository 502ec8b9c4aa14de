"""From labelled rows to voters, weights and a report. `fit` tells the story; `fitted` is what runs afterwards."""
