"""A run's records become its results."""
