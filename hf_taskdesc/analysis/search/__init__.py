"""What a search stores, and how it ranks its candidates."""
