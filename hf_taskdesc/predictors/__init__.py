"""What answers episodes: a local model, an endpoint, or a user's own predictor."""
