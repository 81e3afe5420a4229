"""Where a job's checkpoints lie, and making room for them."""

from hpcbench.errors import UserError
from hpcbench.storage.dataset import noise_files
from hpcbench.storage.fs.store import require_space, store_of
from hpcbench.storage.spec import checkpoint_layout
from hpcbench.storage.spec.folders import Folder
from hpcbench.storage.spec.job import Job

_NAMES = "global_epoch*_step*/*"


def paths(job: Job, rank: int, epoch: int, step: int) -> dict[str, int]:
    """A rank's files in one checkpoint, with their sizes."""
    folder = job.checkpoint_folder / f"global_epoch{epoch}_step{step}"
    return {
        f"{folder}/{name}": size
        for name, size in checkpoint_layout.files_of(job.options, rank, job.ranks).items()
    }


def require_room(job: Job) -> None:
    """Space for the checkpoints once our earlier ones are gone, and no file of another's in their way."""
    if not job.checkpoints_written:
        return
    store, folder = store_of(job.checkpoint_folder), str(job.checkpoint_folder)
    sizes = store.sizes(folder)
    there, ours = {f"{folder}/{name}" for name in sizes}, noise_files.ours_in(store, folder, sizes, _NAMES)
    needed, what = job.checkpoints_written * job.checkpoint_bytes, f"{job.checkpoints_written} checkpoint(s)"
    require_space(store, folder, needed, what, sum(ours.values()))
    for moment in job.checkpoint_moments() if there else ():
        for path in (path for rank in range(job.ranks) for path in paths(job, rank, *moment)):
            if path in there and path not in ours:
                raise UserError(
                    f"{path} was not written by hpcbench, so it will not be overwritten. "
                    "Choose another checkpoint.checkpoint_folder."
                )


def remove_all(folder: Folder) -> int:
    """Those that hpcbench wrote. Returns the bytes freed."""
    return noise_files.remove(store_of(folder), str(folder), _NAMES)
