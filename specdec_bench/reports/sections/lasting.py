"""Whether a gain lasts: through a soak, and over lengths of prompt. And which drafter is accepted most."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.acceptance_ranking import rank_by_acceptance
from specdec_bench.analysis.experiments import Choice, Experiment
from specdec_bench.analysis.explain.contexts import ContextSweep
from specdec_bench.analysis.soak import Soak
from specdec_bench.analysis.stats import decide
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.notes import what_to_try
from specdec_bench.reports.report import Report
from specdec_bench.reports.text import between, figure, times

_MOST_ROWS = 6


def by_acceptance(report: Report, experiment: Experiment) -> Iterator[Block]:
    ranked = rank_by_acceptance(report.study, experiment)
    if any(each.against_leader for each in ranked):
        rows = [
            [
                str(e.rank),
                report.labels[e.choice],
                between(e.tokens_per_step),
                times(e.against_leader) if e.rank > 1 else "",
            ]
            for e in ranked
        ]
        yield Table(["rank at\nits length", "by acceptance"], ["tokens\nper step", "against\nthe leader"], rows)


def soaks(report: Report, experiments: Sequence[Experiment], briefly: bool) -> Iterator[Block]:
    """Those that lose most come first. Briefly, an only soak that keeps its gain has a line and no table."""
    found = [(e, c, soak) for e in experiments for c in e.drafting if (soak := report.study.soak(c))]
    found = [each for each in found if each[2].is_notable or not briefly]
    found.sort(key=lambda each: (not each[2].ends_slower, not each[2].has_decayed))
    if briefly and (lines := list(_decay_in_words(report, found))):
        yield from lines
        if len(found) == 1 and not (found[0][2].ends_slower or found[0][2].has_decayed):
            return
    rows = [
        [f"{report.row_names[e]}, {e.load}", report.labels[choice], *_soak_row(soak)]
        for e, choice, soak in found[: _MOST_ROWS if briefly else None]
    ]
    if rows:
        titles = ["tokens per step,\nfirst → last", "last over\nfirst", "speed-up,\nfirst → last"]
        yield Table(["first and last laps\nover the same prompts", ""], titles, rows)
    if len(found) > len(rows):
        yield Line(f"The details have {len(found) - len(rows):,} more.", "faint")


def _decay_in_words(report: Report, found: Sequence[tuple[Experiment, Choice, Soak]]) -> Iterator[Line]:
    """The soak that fell most stands for all."""
    if not (known := [(e, c, soak.acceptance, soak.has_decayed) for e, c, soak in found if soak.acceptance]):
        return
    experiment, choice, own, has_decayed = min(known, key=lambda each: (not each[3], each[2].ratio.value))
    name = report.labels[choice]
    if len(known) > 1:
        name += f" ({report.row_names[experiment]}, {experiment.load}), the worst of {len(known):,} soak tests"
    change = f"with {name}, tokens per step went from {own.early:.2f} to {own.late:.2f}, {times(own.ratio)}."
    if has_decayed:
        yield Line(f"Acceptance decays: {change}", "bad")
    elif all(decay.ratio.low > decide.LARGE_DECAY for _, _, decay, _ in known):
        yield Line(f"No decay: {change}", "strong")
    else:
        yield Line(f"Decay is neither proven nor ruled out: {change} Use more prompts or a longer job.", "doubt")


def _soak_row(soak: Soak) -> list[str]:
    own, gains = (
        soak.acceptance,
        [figure("{:.2f}×", each.value if each else None) for each in (soak.first_gain, soak.last_gain)],
    )
    change = [f"{own.early:.2f} → {own.late:.2f}", times(own.ratio)] if own else ["–", "–"]
    return [*change, " → ".join(gains) if soak.last_gain else "–"]


def context_name(report: Report, sweep: ContextSweep) -> str:
    first = sweep.first.experiment
    workload = report.row_names[first].replace(f"@{first.settings.workload.prompt_tokens}", "")
    return f"{report.labels[sweep.first.choice]} on {workload}, {first.load}"


def contexts(report: Report, briefly: bool) -> Iterator[Block]:
    """Briefly, each drafter and load has only the length that is fastest on the longest prompts."""
    found = report.answers.contexts
    if briefly:
        alike = grouped(found, lambda each: (each.first.experiment, each.first.choice.family)).values()
        found = [
            max(same, key=lambda each: (max(each.by_length), [*each.by_length.values()][-1].speedup.value))
            for same in alike
        ]
    if shown := found[: _MOST_ROWS if briefly else None]:
        yield Heading("By length of prompt")
        remedies = {same[0]: f" {what_to_try(c)}" for c, same in grouped(shown, lambda each: each.cause).items() if c}
        yield Items([f"{context_name(report, e)}: {_end_in_words(e)}{remedies.get(e, '')}" for e in shown])
    if len(found) > len(shown):
        yield Line(f"The details have {len(found) - len(shown):,} more.", "faint")
    for sweep in [] if briefly else shown:
        rows = [
            [
                f"{length:,}",
                times(e.speedup),
                figure("{:.2f}", e.tokens_per_step),
                between(e.step_cost) if e.step_cost else "–",
            ]
            for length, e in sweep.by_length.items()
        ]
        yield Table(
            [f"prompt tokens, for\n{context_name(report, sweep)}"],
            ["per-user\nspeed-up", "tokens\nper step", "step\ncost"],
            rows,
        )


def _end_in_words(sweep: ContextSweep) -> str:
    longest, last = [*sweep.by_length.items()][-1]
    if not (sweep.turn and sweep.gain_ends_at):
        if last.speedup.value > 1:
            return f"it is estimated to be still ahead at {longest:,} tokens, {times(last.speedup)}."
        return f"no gain was measured at any length from {min(sweep.by_length):,} to {longest:,} tokens."
    (short, ahead), (long, behind) = ((length, sweep.by_length[length]) for length in sweep.turn)
    text = f"its gain ends at about {float(f'{sweep.gain_ends_at:.2g}'):,.0f} tokens"
    text += "" if sweep.is_proven else ", though that is not proven"
    text += f". It is {times(ahead.speedup)} at {short:,}, and {times(behind.speedup)} at {long:,}."
    if not (ahead.step_cost and behind.step_cost and sweep.ended_by):
        return text
    cause = {
        "acceptance": "Falling acceptance ends",
        "step cost": "Rising step cost ends",
        "both": "Acceptance and step cost together end",
    }
    tokens = f"{ahead.tokens_per_step:.2f} to {behind.tokens_per_step:.2f}"
    costs = f"{ahead.step_cost.value:.2f} to {behind.step_cost.value:.2f}"
    return f"{text} {cause[sweep.ended_by]} it: tokens per step go from {tokens}, and the step cost from {costs}."
