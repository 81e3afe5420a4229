"""Reading what people type: YAML, durations, sizes, and the strict models that check them."""
