"""What many runs say, in their order."""
