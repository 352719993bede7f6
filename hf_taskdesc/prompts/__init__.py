"""Turn episodes into token ids, each with its role in the episode."""
