"""Keep the work of runs, sweeps, audits, searches, builds and merges on disk, as a folder and one record of it."""
