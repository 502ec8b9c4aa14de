"""A transformers model as a member. torch is imported only once weights are needed."""
