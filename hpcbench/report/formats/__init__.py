"""What other programs read: JSON, CSV, JUnit and Prometheus."""
