from hpcbench.workloads.definition import Definition
from hpcbench.workloads.storage import shards, suite_side
from hpcbench.workloads.storage.options import StorageOptions

definition = Definition(
    options=StorageOptions,
    unit=suite_side.unit,
    run="hpcbench.workloads.storage.node_side:run",
    summary="Reads samples and writes checkpoints as a training job would, with sleep in place of compute.",
    plans=("multinode", "per_node"),
    tiny=suite_side.tiny,
    needs=suite_side.needs,
    data=suite_side.data,
    parameters=lambda options: shards.parameters(options.model),
    incidental=(
        "dataset.data_folder",
        "dataset.keep_files",
        "checkpoint.checkpoint_folder",
        "checkpoint.keep_files",
        "workflow.generate_data",
        "workflow.profiling",
        "output.folder",
        "output.log_file",
        "metric",
        "storage",
        "profiling",
    ),
)
