"""Place an engine's processes on the GPUs and nodes that a launch was given, bare or in a container."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from specdec_bench.engines.programs import ask
from specdec_bench.engines.protocol import EngineFailure, Invocation, Setup, Start
from specdec_bench.engines.registry import get_engine
from specdec_bench.machine.containers import Container
from specdec_bench.machine.gpus import Gpu, visible_gpus
from specdec_bench.machine.leftovers import this_owner
from specdec_bench.machine.site import Site

_NUMA_NODES = Path("/sys/devices/system/node")


@dataclass(frozen=True)
class Allocation:
    """A plan shows placeholders for these values."""

    gpus: Sequence[str] = ()
    """This node's GPUs are named as in CUDA_VISIBLE_DEVICES."""
    nodes: Sequence[str] = ()
    """The nodes have Slurm's names, and this one comes first."""
    cpus_per_node: int | None = None
    owner: str = "WORKER"
    """Containers are labelled with the process that they belong to."""
    gpu_uuids: Sequence[str] = ()
    on_every_numa_node: bool = True


def own_gpus(setup: Setup, node_count: int) -> list[Gpu]:
    needed = 0 if setup.engine.url else setup.gpus // node_count
    gpus = visible_gpus(setup.engine.env)[:needed] if needed else []
    if len(gpus) < needed:
        raise EngineFailure(f"this launch needs {needed} GPU(s), but {len(gpus)} are visible.")
    return gpus


def allocation_of(node_count: int, gpus: Sequence[Gpu]) -> Allocation:
    nodes = [os.environ["SLURMD_NODENAME"]] if "SLURMD_NODENAME" in os.environ else []
    if node_count > 1:
        nodes = list(dict.fromkeys([*nodes, *(ask(["scontrol", "show", "hostnames"], {}, 60) or "").split()]))
        if len(nodes) < node_count:
            raise EngineFailure(f"this launch needs {node_count} nodes. Run it in a Slurm job that has them.")
    cpus = os.environ.get("SLURM_CPUS_PER_TASK")
    uuids = [gpu.uuid for gpu in gpus if gpu.uuid]
    selectors = [gpu.selector for gpu in gpus]
    return Allocation(selectors, nodes, int(cpus) if cpus else None, this_owner(), uuids, _is_on_every_numa_node())


def _is_on_every_numa_node() -> bool:
    """Some NUMA nodes are only memory."""
    cores = [{int(cpu.name[3:]) for cpu in node.glob("cpu[0-9]*")} for node in _NUMA_NODES.glob("node[0-9]*")]
    return all(each & os.sched_getaffinity(0) for each in cores if each)


def place(setup: Setup, site: Site, start: Start, allocation: Allocation) -> list[Invocation]:
    """The first process serves HTTP."""
    engine = get_engine(setup.engine.name)
    start = replace(start, nodes=site.nodes, on_slurm=site.kind == "slurm" or site.nodes > 1)
    start = replace(start, on_every_numa_node=allocation.on_every_numa_node)
    first = engine.invocation(setup, start)
    others = [engine.invocation(setup, replace(start, node_rank=rank)) for rank in range(1, site.nodes)]
    ranks = [first] if first.per_gpu else [first, *others]
    return [wrap(each, setup, site, start, allocation, rank) for rank, each in enumerate(ranks)]


def wrap(inner: Invocation, setup: Setup, site: Site, start: Start, allocation: Allocation, rank: int) -> Invocation:
    if site.nodes == 1:
        # In bus order, CUDA's numbers are NVML's. On several nodes, each has its own from Slurm.
        order = {"CUDA_DEVICE_ORDER": "PCI_BUS_ID"} if allocation.gpus else {}
        inner = replace(inner, env=inner.env | {"CUDA_VISIBLE_DEVICES": ",".join(allocation.gpus)} | order)
    if setup.engine.container:
        container = Container(setup, site)
        inner = replace(inner, env=container.tuning_cache(allocation.gpu_uuids) | inner.env)
        inner = container.wrap(inner, start.served_name, allocation.owner, allocation.gpus, start.folder)
    by_mpi = inner.per_gpu and start.on_slurm
    if site.nodes == 1 and not by_mpi and not (setup.engine.container and site.container_runtime == "pyxis"):
        return inner
    tasks = get_engine(setup.engine.name).default_gpus(setup.engine) // site.nodes if by_mpi else 1
    if by_mpi:
        where = [f"--nodes={site.nodes}", f"--ntasks={tasks * site.nodes}", f"--ntasks-per-node={tasks}", "--mpi=pmix"]
        where.insert(0, "--cpu-bind=none")  # Each rank binds itself to the cores beside its GPU.
    else:
        where = ["--nodes=1", "--ntasks=1", *(f"--nodelist={node}" for node in allocation.nodes[rank : rank + 1])]
    # A step does not take over the job's CPUs by itself.
    cpus = [f"--cpus-per-task={max(1, allocation.cpus_per_node // tasks)}"] if allocation.cpus_per_node else []
    srun = ["srun", "--overlap", "--export=ALL", "--kill-on-bad-exit=1", *where, *cpus]
    return replace(inner, command=[*srun, *inner.command])
