"""Records become datasets here, and datasets become files and back."""
