"""What a cluster offers in one partition."""

import re
from dataclasses import dataclass

from specdec_bench.errors import BadInput, suggest
from specdec_bench.runners.slurm.commands import call
from specdec_bench.runners.times import UNLIMITED, minutes


@dataclass(frozen=True)
class Cluster:
    """The defaults stand for a cluster that cannot be asked."""

    max_array_size: int = 1001
    max_time: int = UNLIMITED
    nodes: tuple[tuple[int, int], ...] = ()
    """The GPUs and CPUs of each."""

    @property
    def gpus_per_node(self) -> int:
        return max((gpus for gpus, _ in self.nodes), default=0)


def ask_cluster(partitions: str | None, gres: str) -> Cluster:
    """`partitions` may be a list with commas, as for sbatch; None is the default one."""
    listing = call("sinfo", "--noheader", "--all", "--Node", "--format=%P|%N|%l|%c|%G")
    rows = [line.strip().split("|") for line in listing.splitlines() if line.count("|") == 4]
    known = dict.fromkeys(row[0].rstrip("*") for row in rows)
    wanted = partitions.split(",") if partitions else [row[0][:-1] for row in rows if row[0].endswith("*")][:1]
    for name in wanted:
        if name not in known:
            raise BadInput.at("partition", f"the cluster has no partition '{name}'. {suggest(name, known)}")
    rows = [row for row in rows if row[0].rstrip("*") in wanted]
    limits = [minutes(limit) if limit[:1].isdigit() else UNLIMITED for _, _, limit, _, _ in rows]
    nodes = {node: (_gpus_in(resources, gres), int(cpus.rstrip("+"))) for _, node, _, cpus, resources in rows}
    size = re.search(r"(?m)^MaxArraySize\s*= (\d+)", call("scontrol", "show", "config"))
    return Cluster(
        max_array_size=max(1, int(size[1])) if size else Cluster.max_array_size,
        max_time=UNLIMITED if UNLIMITED in limits else max(limits, default=UNLIMITED),
        nodes=tuple(nodes.values()),
    )


def _gpus_in(resources: str, gres: str) -> int:
    """From a list such as `gpu:h100:8(S:0-1),nic:2`."""
    entries = (entry.rpartition(":") for entry in re.sub(r"\(.*?\)", "", resources).split(","))
    return sum(int(count) for name, _, count in entries if count.isdigit() and f"{name}:".startswith(f"{gres}:"))
