"""Pure: benchmarks, a system and a policy give rows, tasks and submissions."""
