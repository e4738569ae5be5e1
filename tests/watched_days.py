"""The counters of a made-up server, whose true decay is known."""

from dataclasses import dataclass

import numpy as np

from specdec_bench.analysis.stats import decay, decide
from specdec_bench.results.readings import Reading

DAY_S, EVERY_S, PACE = 86_400, 10, 3.0
REQUEST_STEPS, REQUEST_DEVIATION = 100, 0.25


@dataclass(frozen=True)
class Traffic:
    requests_per_s: float
    """The rate swings between 0.2 and 1.8 times this over the day."""
    mix: float = 0.0
    """The kind of text wanders, and moves tokens per step by this deviation, with this correlation time."""
    memory_s: float = 1800


TRAFFIC = {
    "10 requests a second": Traffic(10),
    "1 a second": Traffic(1),
    "1 request in 10 s": Traffic(0.1),
    "1 a second, and a mix that wanders by 1%": Traffic(1, 0.01),
    "1 a second, and a mix that wanders by 3%": Traffic(1, 0.03),
    "1 a second, and a mix that wanders by 3% over 4 hours": Traffic(1, 0.03, 4 * 3600),
}
SHAPES = {
    "steady": lambda day: np.ones_like(day),
    "evenly": lambda day: 1 - 0.1 * day,
    "early": lambda day: 0.9 + 0.1 * np.exp(-8 * day),
    "at noon": lambda day: 1 - 0.1 * (day > 0.5),
}


def changes(traffic, shape, seed, days=1):
    """Return the tokens, steps and finished requests of each reading."""
    from scipy.signal import lfilter

    random, day = np.random.default_rng(seed), np.arange(int(days * DAY_S / EVERY_S)) * EVERY_S / DAY_S
    requests = random.poisson(
        traffic.requests_per_s * EVERY_S * (1 + 0.8 * np.sin(2 * np.pi * (day + random.random())))
    )
    steps = np.ceil(random.gamma(requests, REQUEST_STEPS))
    keeps = np.exp(-EVERY_S / traffic.memory_s)
    shocks = random.normal(0, traffic.mix, len(day))
    mix = lfilter([np.sqrt(1 - keeps**2)], [1, -keeps], shocks, zi=[random.normal(0, traffic.mix)])[0]
    # Lengths are exponential, which doubles the variance of a mean that is weighted by them.
    luck = random.normal(0, REQUEST_DEVIATION * np.sqrt(2 / (requests + 1)))
    paces = PACE * SHAPES[shape](day / days) * (1 + mix) * (1 + luck)
    return np.round(steps * paces.clip(1)), steps, requests


def outcome(traffic, shape, seed):
    """Say whether the watch ever raised an alarm, and whether it ended with one."""
    test, ever = decay.DecayTest(decide.WATCH_ODDS), False
    for tokens, steps, requests in np.transpose(changes(traffic, shape, seed)).tolist():
        test.add(tokens, steps, requests, requests / 2, EVERY_S)
        ever |= test.has_decayed
    return ever, test.has_decayed


def readings(traffic, shape, seed, days=1, start_s=1.8e9, url="http://127.0.0.1:1"):
    """The same as a vLLM with draft length 4 would count it."""
    found = np.transpose(changes(traffic, shape, seed, days)).astype(int)
    for number, (tokens, steps, requests) in enumerate(found.cumsum(axis=0).tolist()):
        accepted = tokens - steps
        yield Reading(
            time_s=start_s + number * EVERY_S,
            url=url,
            engine="vllm",
            model="acme/tiny",
            started_s=start_s,
            running=int(found[number, 2]) // 2,
            waiting=0,
            requests=requests,
            output_tokens=tokens + requests,
            steps=steps,
            step_tokens=tokens,
            decode_s=steps * 0.02,
            decode_tokens=tokens,
            verify_steps=steps,
            drafted_tokens=4 * steps,
            accepted_tokens=accepted,
            accepted_by_position=[int(accepted * share) for share in (0.44, 0.32, 0.23, 0.01)],
        )
