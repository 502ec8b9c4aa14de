"""Retrieved passages: reading them, ranking them, and finding an answer in them."""
