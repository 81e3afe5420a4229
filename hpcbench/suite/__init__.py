"""YAML layers to frozen benchmarks, and selection among them."""
