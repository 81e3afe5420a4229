"""Opens a run with what Slurm now says of its jobs."""

from hpcbench.records.run_folder import Base, RunFolder


def open_run(base: Base, name_or_path: str | None) -> RunFolder:
    return base.find_run(name_or_path)
