"""What of a run may leave its site, and under what names."""
