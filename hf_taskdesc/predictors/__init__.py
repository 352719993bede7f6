"""Answer episodes with a local model, an endpoint, or a user's own predictor."""
