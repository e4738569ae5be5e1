"""Whether a gain lasts through a timed job: its stretches, and the same prompts early against late."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.stats.compare import Comparer
from specdec_bench.analysis.stats.decay import Decay
from specdec_bench.analysis.stats.estimate import Estimate, Floats
from specdec_bench.analysis.stats.paces import Paces, tokens_per_step
from specdec_bench.analysis.stats.pairing import PromptSums
from specdec_bench.analysis.watching import Period
from specdec_bench.results.records import JobRecord
from specdec_bench.results.served import Activity

_FEWEST_PROMPTS = 3
_LAPS_AT_EACH_END = 1 / 8
_MOST_STRETCHES, _REQUESTS_IN_A_STRETCH = 24, 8


@dataclass(frozen=True)
class Soak:
    is_meant: bool
    """A short job that happens to go round its prompts was not meant as a soak."""
    prompts: int
    """This many were sent more than once."""
    acceptance: Decay | None
    first_gain: Estimate | None
    last_gain: Estimate | None
    """Both are speed-ups per user, against the baseline's own first and last laps."""

    @property
    def has_decayed(self) -> bool:
        return self.acceptance is not None and decide.is_below(
            self.acceptance.ratio, decide.DECAYED, decide.DECAY_ALPHA
        )

    @property
    def is_notable(self) -> bool:
        return self.has_decayed or self.ends_slower or self.is_meant

    @property
    def ends_slower(self) -> bool:
        """Steps can grow costlier while acceptance stays. With no decay to explain it, the loss itself needs proof."""
        if not (self.first_gain and self.last_gain and self.last_gain.value < 1 < self.first_gain.value):
            return False
        return self.has_decayed or decide.is_below(self.last_gain, alpha=decide.DECAY_ALPHA)


def is_timed(job: JobRecord) -> bool:
    return job.done and bool(job.settings.load.duration_s) and not job.settings.load.searched


def find_soak(choice: Choice, paces: Paces, compare: Comparer) -> Soak | None:
    """Return None unless the choice's jobs ran for a duration, and sent prompts again."""
    if not (choice.draft_length and (jobs := list(filter(is_timed, choice.done)))):
        return None
    early, late = _ends([paces.of(job) for job in jobs], repeated_only=True)
    if (prompts := early["prompt_id"].nunique()) < _FEWEST_PROMPTS:
        return None
    # A schedule drafts more while the load builds up.
    ratio = None if choice.what_if or choice.schedule else tokens_per_step(late, early)
    first, last = (float(rows["decoded"].sum() / max(rows["steps"].sum(), 1)) for rows in (early, late))
    gains: list[Estimate | None] = [None, None]
    if choice.baselines:
        plain = _ends([paces.of(job) for job in choice.control.jobs], repeated_only=False)
        sides = (
            pd.concat([own, off[off["prompt_id"].isin(own["prompt_id"])]])
            for own, off in zip((early, late), plain, strict=True)
        )
        gains = [
            Comparer([], PromptSums(rows), compare.noise).speedups(choice).estimates.get("decode") for rows in sides
        ]
    return Soak(jobs[0].is_soak, prompts, Decay(first, last, ratio) if ratio else None, *gains)


def _ends(jobs: list[pd.DataFrame], repeated_only: bool) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the first and the last laps of each turn of each prompt, equally many of both."""
    rows = pd.concat(jobs, keys=range(len(jobs)), names=["job", None]).reset_index("job").reset_index(drop=True)
    laps = rows.groupby(["job", "prompt_id", "turn"])["lap"]
    place, count = laps.rank(method="first"), laps.transform("size")
    taken = np.ceil(count * _LAPS_AT_EACH_END) * (count > int(repeated_only))
    return rows[place <= taken], rows[place > count - taken]


def periods_of(job: JobRecord, paces: Paces) -> Iterator[Period]:
    """Cut the job's duration into equal stretches. A request's tokens are spread evenly over its decoding."""
    if (rows := paces.of(job)).empty:
        return
    count = min(_MOST_STRETCHES, max(2, len(rows) // _REQUESTS_IN_A_STRETCH))
    sent_s, first_s, end_s = (
        (rows["start_s"] + waited / 1000).to_numpy(float) for waited in (0, rows["ttft_ms"], rows["e2e_ms"])
    )
    edges_s = np.linspace(0, min(job.settings.load.duration_s or np.inf, end_s.max()), count + 1)
    decoded, steps = rows["decoded"].to_numpy(float), rows["steps"].fillna(0).to_numpy(float)

    def within(from_s: Floats, start_s: float, stop_s: float) -> Floats:
        return np.asarray(np.clip(end_s, start_s, stop_s) - np.clip(from_s, start_s, stop_s))

    for start_s, stop_s in zip(edges_s.tolist(), edges_s[1:].tolist(), strict=False):
        decoding_s = np.nan_to_num(within(first_s, start_s, stop_s))
        shares = np.divide(decoding_s, end_s - first_s, out=np.zeros(len(rows)), where=end_s > first_s)
        tokens = float(shares @ decoded)
        activity = Activity(
            requests=int(((start_s < end_s) & (end_s <= stop_s)).sum()),
            output_tokens=tokens + int(((start_s < first_s) & (first_s <= stop_s)).sum()),
            steps=float(shares @ steps),
            step_tokens=tokens,
            decode_s=float(decoding_s.sum()),
            decode_tokens=tokens,
            duration_s=stop_s - start_s,
            gauged=1,
            running=float(within(sent_s, start_s, stop_s).sum()) / (stop_s - start_s),
        )
        yield Period(start_s, stop_s, 0, activity)
