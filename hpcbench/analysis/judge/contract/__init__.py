"""Holds a run to a reference file's rules."""
