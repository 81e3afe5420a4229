"""doctor's two short jobs: one node describes itself and tries its GPUs, and two nodes run an all-reduce."""

import math
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from hpcbench import console
from hpcbench.launch.slurm.executor import Executor, JobContext
from hpcbench.launch.slurm.jobs import queue_orders
from hpcbench.launch.tracking import job_states
from hpcbench.measure.settings import TINY
from hpcbench.plan.nodes import NodeClass, Pool
from hpcbench.plan.request import Request
from hpcbench.plan.rows import time_limit_s
from hpcbench.records.events import read_lines
from hpcbench.records.ledger import JobState
from hpcbench.records.manifest import Row, Submission, Task
from hpcbench.records.order import Order
from hpcbench.records.run_folder import RunFolder

_MINUTES = 4
_ALL_REDUCE_DEADLINE_S = 180.0
_ALL_REDUCE_BYTES = 2**22


@dataclass(frozen=True)
class Jobs:
    context: JobContext
    pool: Pool
    request: Request
    # For each job to start and end.
    wait_s: float

    @property
    def node_class(self) -> NodeClass:
        return max(self.pool.classes, key=lambda node_class: node_class.gpus)

    @property
    def gpus(self) -> int:
        """Those of a node that are computed on: none in a rehearsal."""
        return 0 if self.request.on_cpu else self.node_class.gpus

    def executor(self, nodes: int = 1) -> Executor:
        on, per_cpu = self.node_class, self.pool.limits.max_mem_per_cpu_mib
        # Each GPU's context holds some of the host's memory.
        memory = on.memory_mib and min(3072 + 1024 * on.gpus, on.memory_mib)
        limit_s = time_limit_s(self.pool, self.request) or math.inf
        submission = Submission(
            jobs=((),),
            nodes=nodes,
            gpus_per_node=on.gpus,
            gpu_type=on.gpu_types[0] if len(on.gpu_types) == 1 else None,
            cpus_per_task=min(math.ceil(memory / per_cpu), on.cpus or 1) if memory and per_cpu else 1,
            memory_mib=memory,
            minutes=max(1, int(min(_MINUTES, limit_s / 60))),
            node_cpus=on.most_cpus,
            node_gpus=on.most_gpus,
            exclude=self.pool.all_but(on),
            across_blocks=self.pool.blocks.must_cross(on.hosts, nodes),
        )
        return Executor(self.context, submission, on_gpus=not self.request.on_cpu)

    def describe_a_node(self) -> tuple[str, JobState]:
        """The job and its last state. The node writes to `descriptions/`."""
        order = self._order(kind="describe", with_torch=True, on_gpus=self.gpus > 0)
        return self._run(order, nodes=1)

    def all_reduce(self) -> tuple[str, JobState]:
        """One rank on each node, run as any benchmark is. `events` has its records."""
        row = Row(
            name="all-reduce",
            benchmark="all-reduce",
            workload="collective",
            plan="multinode",
            unit="GB/s",
            options={"size": _ALL_REDUCE_BYTES, "smallest_size": _ALL_REDUCE_BYTES},
            flags=("tiny",),
            device="gpu" if self.gpus else "cpu",
            nodes=2,
            gpus_per_node=min(1, self.node_class.gpus),
            measure=TINY.model_dump(),
            # At this level, and with no file of the user's, NCCL's log is hpcbench's to read.
            env={"NCCL_DEBUG": "WARN"},
            max_duration_s=_ALL_REDUCE_DEADLINE_S,
        )
        for folder in ("records", "logs"):
            (self.context.run / folder).mkdir(exist_ok=True)
        addresses = {node.name: address for node in self.pool.nodes if (address := node.ip or node.hostname)}
        order = self._order(
            rows=(row,), tasks=(Task(id=0, row=row.name),), attempts={0: 1}, addresses=addresses
        )
        return self._run(order, nodes=2)

    def events(self) -> Iterator[dict[str, Any]]:
        """Each with the node that wrote it."""
        for file in sorted(RunFolder(self.context.run).records.glob("0.*.jsonl")):
            events = list(read_lines(file))
            yield from (event | {"node": events[0].get("node", "?")} for event in events)

    def _order(self, **work: Any) -> Order:
        request, policy = self.request, self.request.policy
        return Order(
            run=self.context.run,
            folder=request.folder,
            data_dir=request.data_dir,
            env=policy.env,
            bind=policy.bind,
            master_addr=policy.master_addr,
            rendezvous_timeout=policy.rendezvous_timeout,
            **work,
        )

    def _run(self, order: Order, nodes: int) -> tuple[str, JobState]:
        [job] = queue_orders(self.executor(nodes), [order])
        job += f"@{cluster}" if (cluster := self.request.policy.cluster) else ""
        give_up, pause, ended = time.monotonic() + self.wait_s, 1.0, False
        try:
            console.progress(f"waiting for job {job}, which takes about a minute once it starts")
            while True:
                time.sleep(pause)
                pause = min(15.0, pause * 1.2)
                state = job_states.ask([job], self.context.run_id, self.context.run / "slurm", requeue=False)[
                    job
                ]
                if (ended := state.outcome.ended) or time.monotonic() > give_up:
                    return job, state
        finally:
            if not ended:
                job_states.cancel([job])
