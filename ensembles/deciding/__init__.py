"""From a question to a decision: the plan, its voters, its checks and its combiners. None of it does any I/O."""
