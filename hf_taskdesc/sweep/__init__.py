"""Run a grid of runs, on this machine or on Slurm, for `taskdesc sweep`."""
