"""A recipe → the episodes that it trains on and is scored on."""
