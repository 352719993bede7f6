"""Read replies, and score them."""
