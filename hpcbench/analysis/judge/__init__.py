"""What one run's results say, by itself."""
