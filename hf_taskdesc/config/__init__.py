"""Settings, recipes, grids, and what makes a run the run that it is."""
