"""Acceptance from the engine's integers, and the check that they fit the experiment that was asked for."""

from collections.abc import Sequence, Set
from dataclasses import dataclass
from itertools import zip_longest
from typing import Literal

from msgspec import structs

from specdec_bench.cells.schema import LOOKUP_METHODS, Speculation
from specdec_bench.engines.protocol import (
    BASELINE_SPECULATES,
    CaveatKind,
    Counters,
    Drafts,
    WrongExperiment,
)
from specdec_bench.results.records import JobRecord
from specdec_bench.traffic.reply import Reply


class ImpossibleCounts(Exception):
    """The engine's counts cannot be true, so there is no figure."""


@dataclass(frozen=True)
class Acceptance:
    drafts: Drafts
    source: Literal["request", "server", "derived"]


def counter_change(before: Counters, after: Counters) -> Counters:
    def change(old: int | None, new: int | None, name: str) -> int | None:
        if old is not None and new is not None and new < old:
            raise ImpossibleCounts(f"the engine's counter of {name} fell from {old} to {new} during the job")
        return None if old is None or new is None else new - old

    drafts = None
    if before.drafts and after.drafts:
        old, new = before.drafts, after.drafts
        positions = zip_longest(old.accepted_by_position, new.accepted_by_position, fillvalue=0)
        drafts = Drafts(
            change(old.verify_steps, new.verify_steps, "verify steps") or 0,
            change(old.drafted, new.drafted, "drafted tokens"),
            change(old.accepted, new.accepted, "accepted tokens") or 0,
            tuple(change(*pair, "accepted tokens by position") or 0 for pair in positions),
            new.positions,
        )
    output_tokens = change(before.output_tokens, after.output_tokens, "output tokens")
    cached_tokens = change(before.cached_tokens, after.cached_tokens, "cached tokens")
    return Counters(
        drafts, output_tokens, change(before.preemptions, after.preemptions, "preemptions"), None, cached_tokens
    )


def change_at_url(before: Counters, after: Counters, good: Sequence[Reply]) -> Counters | None:
    """Return None if the counters are not those of the one server that made these replies, as behind a balancer."""
    if after.drafts:
        _refuse_impossible(after.drafts)
    try:
        change = counter_change(before, after)
        if change.drafts:
            _refuse_impossible(change.drafts)
    except ImpossibleCounts:
        return None
    received = sum(reply.tokens for reply in good)
    is_partial = change.output_tokens is not None and change.output_tokens < 0.9 * received - len(good)
    counted = [reply.drafts.accepted for reply in good if reply.drafts and reply.drafts.drafted is not None]
    is_other = len(counted) == len(good) and change.drafts and 0 < change.drafts.accepted < sum(counted)
    return None if is_partial or is_other else change


def total(counts: Sequence[Drafts]) -> Drafts:
    positions = zip_longest(*(each.accepted_by_position for each in counts), fillvalue=0)
    drafted = [each.drafted for each in counts if each.drafted is not None]
    return Drafts(
        sum(each.verify_steps for each in counts),
        sum(drafted) if len(drafted) == len(counts) else None,
        sum(each.accepted for each in counts),
        tuple(map(sum, positions)),
        counts[0].positions if counts else "all",
    )


def find_acceptance(good: Sequence[Reply], change: Counters, caveats: Set[CaveatKind]) -> Acceptance | None:
    """Use the requests' own counts if they are complete, else the change in the server's, else the averages."""
    counts = [reply.drafts for reply in good if reply.drafts]
    for each in [*counts, *filter(None, [change.drafts])]:
        _refuse_impossible(structs.replace(each, drafted=None) if "adapts" in caveats else each)
    exact = [each for each in counts if each.drafted is not None]
    # A request that never drafted may come without counts.
    uncounted = [reply for reply in good if not reply.drafts and reply.tokens > 1]
    derived = total([each for each in counts if each.drafted is None])
    if exact and ((not uncounted and not derived.accepted) or total(exact) == change.drafts):
        return Acceptance(total(exact), "request")
    # Some versions have the counters, but leave them at 0.
    if change.drafts and (change.drafts.verify_steps or not derived.accepted):
        return Acceptance(change.drafts, "server")
    return Acceptance(total(counts), "derived") if counts and not uncounted else None


def _refuse_impossible(drafts: Drafts) -> None:
    steps, drafted, accepted = drafts.verify_steps, drafts.drafted, drafts.accepted
    if drafted is not None and accepted > drafted:
        raise ImpossibleCounts(f"the engine counts more accepted tokens ({accepted}) than drafted ({drafted})")
    if min(steps, accepted) < 0 or (drafted and not steps) or max(drafts.accepted_by_position, default=0) > steps:
        raise ImpossibleCounts(f"the engine's counts contradict each other ({drafts})")


def check_experiment(
    asked: Speculation, acceptance: Acceptance | None, good: Sequence[Reply], caveats: Set[CaveatKind]
) -> None:
    """A healthy server may be running something else."""
    drafts = acceptance.drafts if acceptance else None
    if not asked.enabled:
        if drafts and _shows_speculation(drafts, len(good)):
            raise WrongExperiment(BASELINE_SPECULATES)
        return
    assert asked.draft_length
    may_rest = bool(caveats & {"shortens", "adapts"})
    # A reply of one or two tokens leaves no room for a draft.
    had_room = any(reply.tokens > 2 for reply in good) and not may_rest
    if drafts is None:
        if had_room:
            cause = f"'{asked.method}' was asked for, but the server reports no drafts: speculation is off"
            raise WrongExperiment(f"{cause}, or its counters are. See its log.")
        return
    lookup = asked.method in LOOKUP_METHODS
    found, exact = _draft_length(drafts, lookup or may_rest, caveats)
    if found > asked.draft_length or (exact and 0 < found < asked.draft_length):
        raise WrongExperiment(f"the server runs draft length {found}, but the cell asks for {asked.draft_length}.")
    if had_room and not drafts.verify_steps and not lookup:
        raise WrongExperiment(f"'{asked.method}' was asked for, but the server drafted nothing. See its log.")
    if not (asked.assume_acceptance and drafts.verify_steps) or lookup:
        return
    if not may_rest:
        _check_imposed(asked.assume_acceptance, drafts, len(good))
    elif asked.schedule and drafts.accepted_by_position:  # Every draft has a first token, whatever its length.
        first = structs.replace(drafts, accepted=drafts.accepted_by_position[0])
        _check_imposed(asked.assume_acceptance[:1], first, len(good), "the acceptance length over the first position")


def _draft_length(drafts: Drafts, may_be_short: bool, caveats: Set[CaveatKind]) -> tuple[int, bool]:
    """Return the server's draft length as far as the counts show it, and whether it is more than a lower bound."""
    by_position = drafts.accepted_by_position
    if "adapts" in caveats:
        return 0, False
    if "tree" in caveats:  # Its positions may count nodes, but what it accepts is a path.
        return sum(map(bool, by_position)), False
    if not by_position and drafts.positions == "all" and drafts.verify_steps:
        return -(-(drafts.drafted or drafts.accepted) // drafts.verify_steps), False
    listed_in_full = drafts.positions == "all" or (drafts.positions == "drafted" and not may_be_short)
    return len(by_position), listed_in_full and "capped" not in caveats


def _check_imposed(rates: Sequence[float], drafts: Drafts, requests: int, what: str = "the acceptance length") -> None:
    """Chance explains some of a difference, and so does each reply's last step, which may be cut."""
    assumed, found = 1 + sum(rates), 1 + drafts.accepted / drafts.verify_steps
    if abs(found - assumed) > 0.1 * assumed + len(rates) * (
        2 / drafts.verify_steps**0.5 + requests / drafts.verify_steps
    ):
        cause = f"{what} is {found:.2f}, but 'assume_acceptance' gives {assumed:.2f}"
        raise WrongExperiment(f"{cause}: this version of the engine ignores it. Use a newer one.")


def _shows_speculation(drafts: Drafts, requests: int) -> bool:
    if drafts.drafted is None:
        return drafts.accepted > requests  # An average may be off by one iteration.
    return bool(drafts.verify_steps or drafts.accepted_by_position)


def add_acceptance(job: JobRecord, acceptance: Acceptance, good: Sequence[Reply], caveats: Set[CaveatKind]) -> None:
    drafts = structs.replace(acceptance.drafts, drafted=None) if "adapts" in caveats else acceptance.drafts
    steps, by_position = drafts.verify_steps, drafts.accepted_by_position
    if "tree" in caveats:
        by_position = by_position[: job.draft_length]
    if drafts.positions != "all" and "capped" not in caveats:
        by_position += (0,) * (job.draft_length - len(by_position))
    job.verify_steps, job.drafted_tokens, job.accepted_tokens = steps, drafts.drafted, drafts.accepted
    job.accepted_by_position, job.acceptance_source = list(by_position) or None, acceptance.source
    job.acceptance_length = 1 + drafts.accepted / steps if steps else None
    job.acceptance_rate = drafts.accepted / drafts.drafted if drafts.drafted else None
    if steps and by_position:
        job.acceptance_by_position = [count / steps for count in by_position]
        reached = zip(by_position, (steps, *by_position), strict=False)
        job.conditional_acceptance_by_position = [count / base if base else None for count, base in reached]
    if acceptance.source != "server":
        all_steps = sum(_decode_steps([reply], reply.drafts or Drafts(0, 0, 0), job.draft_length) for reply in good)
    else:
        all_steps = _decode_steps(good, drafts, job.draft_length)
    job.tokens_per_step = sum(reply.tokens - 1 for reply in good) / all_steps if all_steps else None


def _decode_steps(replies: Sequence[Reply], drafts: Drafts, draft_length: int) -> int:
    """Count all steps after the prefill, with a draft or without.

    Each step is one token plus its accepted drafts. But the engine also counts accepted drafts that the
    end of a reply then cut off, up to `draft_length` of them, which makes that sum too low. Verify steps
    are another lower bound, and so are chunks, since steps may merge into one chunk but never split.
    """
    by_tokens = sum(reply.tokens - 1 for reply in replies) - drafts.accepted
    chunks = sum(len(reply.chunk_ms) - 1 for reply in replies)
    plausible = chunks <= by_tokens + draft_length * len(replies)
    return max(by_tokens, drafts.verify_steps, chunks if plausible else 0)
