"""Reading answers out of replies, and scoring them."""
