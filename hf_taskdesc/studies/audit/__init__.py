"""An audit of a user's own descriptions."""
