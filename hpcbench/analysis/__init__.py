"""Comparing and diagnosing: pure functions of results."""
