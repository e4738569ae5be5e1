"""Pair two sides' jobs prompt by prompt, over every set of prompts that both were given."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from specdec_bench.analysis.capacities import capacity_of
from specdec_bench.analysis.intervals import Estimate, Floats, Sample, Spread, ratio
from specdec_bench.analysis.metrics import KEY, REQUEST_COLUMNS, SUMS, Block
from specdec_bench.grouping import grouped
from specdec_bench.results.records import JobRecord


@dataclass(frozen=True)
class Pairing:
    blocks: Sequence[Block]
    """There is more than one only if later rounds drew further prompts."""
    whole_jobs: bool = True

    @property
    def ours(self) -> list[JobRecord]:
        return [job for block in self.blocks for job in block.ours]

    @property
    def theirs(self) -> list[JobRecord]:
        return [job for block in self.blocks for job in block.theirs]

    @property
    def jobs(self) -> list[JobRecord]:
        return [*self.ours, *self.theirs]

    @property
    def prompts(self) -> int:
        return sum(block.prompts for block in self.blocks)

    @property
    def covers_launches(self) -> bool:
        return min(len(self.ours), len(self.theirs)) > 1

    @property
    def steady(self) -> bool:
        return all(block.steady for block in self.blocks)

    @property
    def keeps_up(self) -> bool:
        return all(block.keeps_up for block in self.blocks)

    @property
    def acceptance_length(self) -> float | None:
        tokens, steps = (sum(block.of(name).sum() for block in self.blocks) for name in ("step_tokens", "steps"))
        return float(tokens / steps) if steps else None

    @property
    def length_ratio(self) -> float | None:
        """Return how long our replies are, against theirs."""
        sides = [np.split(block.of("tokens").sum(axis=1), [len(block.ours)]) for block in self.blocks]
        if not all(ours.all() and theirs.all() for ours, theirs in sides):
            return None
        return float(sum(ours.mean() for ours, _ in sides) / sum(theirs.mean() for _, theirs in sides))

    def estimate(self, name: str, our_spread: Spread, their_spread: Spread) -> Estimate | None:
        if name == "capacity":
            ours, theirs = capacity_of(self.ours, our_spread), capacity_of(self.theirs, their_spread)
            return ours.over(theirs) if ours and theirs else None
        if self.ours[0].settings.load.searched and name != "acceptance":
            return None
        if name == "throughput" and self.keeps_up:
            return Estimate(1.0)  # It is the offered load. Tokens per second would only compare the replies' lengths.
        sides = [found for block in self.blocks if (found := block.samples(name, our_spread, their_spread))]
        return ratio(sides, self.whole_jobs) if sides else None

    def level(self, name: str, spread: Spread) -> Estimate | None:
        """Return our own figure, as its ratio to a side that always has 1."""
        if name == "capacity":
            return capacity_of(self.ours, spread)
        ours = [found[0] for block in self.blocks if (found := block.samples(name, spread, spread))]
        ones = (np.ones_like(each.amounts[:1]) for each in ours)
        units = [Sample(np.ones(1), one, one, Spread(0.0, spread.freedom, learned=False)) for one in ones]
        return ratio(list(zip(ours, units, strict=True))) if ours else None

    def by_category(self) -> Iterator[tuple[str, "Pairing"]]:
        parts = grouped((each for block in self.blocks for each in block.by_category()), lambda each: each[0])
        for name in sorted(parts):
            yield name, Pairing([block for _, block in parts[name]], whole_jobs=len(parts) == 1)


class PromptSums:
    """The sums are what each prompt cost each job. Its turns and laps count as one: they are not independent."""

    def __init__(self, requests: pd.DataFrame) -> None:
        table = requests.reindex(columns=["folder", *REQUEST_COLUMNS])
        table = table[table["e2e_ms"].notna() & table["ttft_ms"].notna() & (table["status"] != "failed")]
        tokens, steps = table["output_tokens"], table["verify_steps"]
        times = (table["e2e_ms"] - table["ttft_ms"], table["ttft_ms"], table["e2e_ms"])
        values: tuple[Any, ...] = (1.0, tokens, tokens - 1, *times, steps, steps + table["accepted_tokens"])
        steady_share = table["steady_ms"] / times[0].where(times[0] > 0)
        values += (table["start_s"], table["steady_tokens"], table["steady_ms"], table["e2e_ms"] * steady_share)
        codes, names = pd.factorize(table["category"], use_na_sentinel=False)
        # Hashes are the same in every run, so the prompts of two runs pair up.
        prompts = pd.util.hash_pandas_object(table["prompt_id"], index=False)
        laps = table["lap"].fillna(0).astype("uint64")
        parts = table[KEY].assign(
            prompt=prompts + laps, lap=laps, category=codes, **dict(zip(SUMS, values, strict=True))
        )
        groups = parts.groupby([*KEY, "prompt"], dropna=False)
        sums = groups[list(SUMS)].sum()
        self._sums = sums.to_numpy(dtype=float)
        self._prompts = sums.index.get_level_values("prompt").to_numpy()
        self._laps = groups["lap"].first().to_numpy()
        labels = np.array(["" if pd.isna(name) else name for name in names], dtype=object)
        self._categories = labels[groups["category"].first().to_numpy()]
        sizes = sums.groupby(level=KEY, dropna=False, sort=False).size()
        self._spans: dict[tuple[Any, ...], slice] = {
            tuple(None if pd.isna(part) else part for part in key): slice(end - size, end)
            for key, size, end in zip(sizes.index, sizes, sizes.cumsum(), strict=True)
        }

    def pair(
        self, ours: Sequence[JobRecord], theirs: Sequence[JobRecord], their_sums: "PromptSums | None" = None
    ) -> Pairing:
        """`their_sums` is for jobs of another run. A set of prompts that only one side has is left out."""
        own, other = (grouped(sorted(side, key=lambda job: job.repeat), _prompt_set) for side in (ours, theirs))
        sides = [(jobs, other.get(key, [])) for key, jobs in own.items() if key in other or not theirs]
        return Pairing([self._block(*each, their_sums) for each in sides or [(list(ours), list(theirs))]])

    def _block(self, ours: list[JobRecord], theirs: list[JobRecord], their_sums: "PromptSums | None") -> Block:
        found = [*map(self._of, ours), *map((their_sums or self)._of, theirs)]
        shared = reduce(_intersection, (prompts for prompts, _, _ in found))
        rows = [np.searchsorted(prompts, shared) for prompts, _, _ in found]
        sums = np.array([values[chosen] for (_, values, _), chosen in zip(found, rows, strict=True)])
        whole = (sums[:, :, 0] == sums[0, :, 0]).all(axis=0)
        by_start = np.flatnonzero(whole)[
            np.argsort(sums[0, whole, SUMS.index("start_s")] / sums[0, whole, 0], kind="stable")
        ]
        sums, categories = sums[:, by_start], found[0][2][rows[0]][by_start]
        if (laps := self._laps[self._spans.get(ours[0].key, slice(0))][rows[0]][by_start]).any():
            codes, firsts = pd.factorize(shared[by_start] - laps)
            merged = np.zeros((len(sums), len(firsts), len(SUMS)))
            np.add.at(merged.swapaxes(0, 1), codes, sums.swapaxes(0, 1))
            sums, categories = merged, categories[np.unique(codes, return_index=True)[1]]
        return Block(ours, theirs, sums, categories)

    def _of(self, job: JobRecord) -> tuple[NDArray[Any], Floats, NDArray[np.object_]]:
        span = self._spans.get(job.key, slice(0))
        return self._prompts[span], self._sums[span], self._categories[span]


def _intersection(first: NDArray[Any], second: NDArray[Any]) -> NDArray[Any]:
    return first if np.array_equal(first, second) else np.intersect1d(first, second, assume_unique=True)


def _prompt_set(job: JobRecord) -> str | None:
    return job.settings.prompts_hash if job.settings.first_prompts_hash else None
