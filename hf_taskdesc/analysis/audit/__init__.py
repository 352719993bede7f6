"""An audit's predictions → all that `audit.json` holds."""
