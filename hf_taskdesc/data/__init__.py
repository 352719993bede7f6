"""Load the episodes that a recipe trains on and is scored on."""
