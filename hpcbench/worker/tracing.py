"""`--profile`: a trace of a few more steps, taken once measuring is over."""

from torch.profiler import ProfilerActivity, profile, record_function

from hpcbench import console
from hpcbench.measure.device import Device
from hpcbench.measure.step import Step
from hpcbench.records.assignment import Assignment
from hpcbench.records.run_folder import file_safe

_STEPS = 3


def save_trace(step: Step, device: Device, assignment: Assignment) -> None:
    activities = [ProfilerActivity.CPU, *([ProfilerActivity.CUDA] if device.is_gpu else [])]
    with profile(activities=activities) as profiler:
        for _ in range(_STEPS):
            with record_function("step"):
                step.run()
        device.synchronize()
    name = f"{file_safe(assignment.row.name)}.{file_safe(assignment.node)}.{assignment.slot}"
    path = assignment.artifacts / f"{name}.{assignment.repeat}.trace.json"
    path.parent.mkdir(parents=True, exist_ok=True)
    profiler.export_chrome_trace(str(path))
    console.note(f"saved a trace in {path}")
