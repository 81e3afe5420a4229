"""Judges rates: against peers, against what a model should reach, and over time."""
