"""What runs, sweeps, audits, searches, builds and merges keep on disk: a folder, and one record of it."""
