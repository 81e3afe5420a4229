"""milabench's runs become ordinary ones."""
