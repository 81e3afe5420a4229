"""Results as people and other programs read them: terminal, JSON, CSV, JUnit and HTML."""
