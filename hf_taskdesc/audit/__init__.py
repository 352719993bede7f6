"""Test a user's own descriptions, for `taskdesc audit`."""
