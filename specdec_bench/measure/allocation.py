"""What this process has been given to run a launch on."""

import os
from collections.abc import Sequence

from specdec_bench.engines.placement import Allocation
from specdec_bench.engines.programs import ask
from specdec_bench.engines.protocol import EngineFailure
from specdec_bench.measure.gpus import Gpu, visible_gpus
from specdec_bench.planning.model import Launch


def own_gpus(launch: Launch) -> list[Gpu]:
    """Those on this node."""
    needed = 0 if launch.setup.engine.url else launch.setup.gpus // launch.site.nodes
    gpus = visible_gpus(launch.setup.engine.env)[:needed] if needed else []
    if len(gpus) < needed:
        raise EngineFailure(f"this launch needs {needed} GPU(s), but {len(gpus)} are visible.")
    return gpus


def allocation_of(launch: Launch, gpus: Sequence[Gpu]) -> Allocation:
    nodes = [os.environ["SLURMD_NODENAME"]] if "SLURMD_NODENAME" in os.environ else []
    if launch.site.nodes > 1:
        nodes = list(dict.fromkeys([*nodes, *(ask(["scontrol", "show", "hostnames"], {}, 60) or "").split()]))
        if len(nodes) < launch.site.nodes:
            raise EngineFailure(f"this launch needs {launch.site.nodes} nodes. Run it in a Slurm job that has them.")
    cpus = os.environ.get("SLURM_CPUS_PER_TASK")
    return Allocation([gpu.selector for gpu in gpus], nodes, int(cpus) if cpus else None)
