"""Find the launches that fit one GPU together, each with all the KV cache that its jobs can use.

The sizes are estimates. A launch that turns out to need more is served again with the GPU to itself.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from specdec_bench.engines.registry import get_engine
from specdec_bench.machine.model_shape import read_shape
from specdec_bench.planning.demands import largest_prompt
from specdec_bench.planning.model import Job, Launch
from specdec_bench.rules.applying import adjust

_SPARE_TOKENS = 64
"""A chat template and the last, partly filled block take this many of each sequence."""
_KV_MARGIN = 1.1
_SPARE_BYTES = 2**30


@dataclass(frozen=True)
class Footprint:
    total_bytes: int
    kv_bytes: int
    kv_tokens: int
    """The jobs never hold more tokens than this at once."""
    has_states: bool
    """Recurrent states share the KV cache, so its size in tokens does not prove that the jobs fit."""
    largest_share: float
    model_bytes: int
    """This is the target's weights with their KV cache, which all draft lengths have in common."""

    def is_small(self, memory_bytes: int) -> bool:
        """Say whether the model fits twice, and this launch once."""
        return max(2 * self.model_bytes, self.total_bytes / min(self.largest_share, 1)) <= memory_bytes - _SPARE_BYTES


def may_share(launch: Launch) -> bool:
    """Say whether its settings allow it. All lengths of a sweep agree on that, whatever is downloaded or fits."""
    setup = launch.setup
    if launch.alone or not launch.site.side_by_side:
        return False
    if setup.gpus != 1 or setup.engine.url or setup.engine.prefix_cache or launch.demands.images:
        return False
    return bool(get_engine(setup.engine.name).memory_use(setup, 0)) and all(map(_has_bounded_load, launch.jobs))


def footprint(launch: Launch) -> Footprint | None:
    """Return None if the launch needs its GPU alone, or if that is not known."""
    if not may_share(launch):
        return None
    setup = launch.setup
    names = filter(None, [setup.model, setup.speculation.draft_model])
    if not all(found := [read_shape(name, setup.engine.env) for name in names]):
        return None
    shapes, sizes = list(filter(None, found)), [_most_at_once(launch, job) for job in launch.jobs]
    adjusted, _ = adjust(setup, launch.assumed, launch.demands)
    if not (use := get_engine(setup.engine.name).memory_use(adjusted, shapes[0].vocabulary)):
        return None
    has_states = any(each.state_bytes for each in shapes)
    if has_states and max(count for count, _ in sizes) > use.most_sequences:
        return None  # Requests would wait for a slot, which cannot be told from a wait for the cache.
    tokens = max(min(count, use.most_sequences) * length for count, length in sizes)
    # An engine does not start without room for one sequence of its whole context, and for a state in each of its slots.
    room = max(tokens, (setup.engine.max_seq_len or shapes[0].context) + _SPARE_TOKENS)
    sequences = min(max(count for count, _ in sizes), use.most_sequences)
    states = max(sequences * (2 + (setup.speculation.draft_length or 0)), use.most_sequences // 2)
    kv_bytes = math.ceil(
        _KV_MARGIN * sum(room * each.kv_bytes_per_token + states * each.state_bytes for each in shapes)
    )
    model_bytes = shapes[0].weights_bytes + room * shapes[0].kv_bytes_per_token
    total_bytes = sum(each.weights_bytes for each in shapes) + use.working_bytes + kv_bytes
    return Footprint(total_bytes, kv_bytes, tokens, has_states, use.largest_share, model_bytes)


def _has_bounded_load(job: Job) -> bool:
    load = job.load
    return not (load.searched or load.speed or job.workload.replay or (load.duration_s and not load.concurrency))


def _most_at_once(launch: Launch, job: Job) -> tuple[int, int]:
    """Return the most requests in flight, and the most tokens of each."""
    prompts, load = launch.prompts[job.prompts_hash], job.load
    tokens, turns = largest_prompt(prompts)
    tokens += len(job.workload.system_prompt or "") + turns * (job.sampling.max_tokens + _SPARE_TOKENS)
    return load.concurrency or len(prompts), tokens + (launch.setup.speculation.draft_length or 0)


def side_by_side(launches: Sequence[Launch], memory_bytes: int) -> list[Launch]:
    """Return the first launch, and those that follow it as far as they can start beside it.

    Repeats never do, since launches of the same moment share its luck.
    """
    first, left_bytes, group = launches[0], memory_bytes - _SPARE_BYTES, []
    for launch in launches if len(launches) > 1 and left_bytes > 0 else []:
        if _surroundings(launch) != _surroundings(first) or not (own := footprint(launch)):
            break
        left_bytes -= own.total_bytes
        if left_bytes < 0 or not own.is_small(memory_bytes):
            break
        group.append(launch)
    return group or [first]


def _surroundings(launch: Launch) -> tuple[object, ...]:
    settings = launch.setup.engine
    return launch.repeat, launch.site, settings.name, settings.container, settings.env.get("CUDA_VISIBLE_DEVICES")
