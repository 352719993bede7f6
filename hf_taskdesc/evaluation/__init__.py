"""Predictors, the metric, and the tables of predictions and results."""
