"""Architectures: those written here, and how those of libraries are built."""
