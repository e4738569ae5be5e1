"""Verifications in words: what passed, what was rejected and by how much, and what would settle the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.proposals import Proposal
from specdec_bench.analysis.verification import FLOOR, MATCHES, Judgement, LoadCheck
from specdec_bench.analysis.verified import StoredTrials
from specdec_bench.grouping import grouped
from specdec_bench.reports.advice import finding, times
from specdec_bench.reports.document import Block, Code, Heading, Items, Line, Table, Tone
from specdec_bench.reports.labels import Labels, method_and_length, sizes_in_words
from specdec_bench.reports.problems import problems
from specdec_bench.results.kinds import WarningKind

_TONES: dict[str, Tone] = {"passed": "good", "rejected": "bad", "undecided": "doubt"}
_FIRST_REPEATS = 3


def written(schedule: Mapping[int, int]) -> str:
    """Write a schedule as a cell or `--schedule` takes it."""
    return "{" + ", ".join(f"{last}: {length}" for last, length in schedule.items()) + "}"


def verification(answers: Answers, labels: Labels) -> Iterator[Block]:
    offered = answers.schedule_judgement if answers.schedule_setting else None
    for judgement in sorted(answers.judgements, key=lambda each: bool(each.schedule)):
        yield Line(_headline(judgement, labels), _TONES[judgement.outcome])
        if notes := list(_notes(judgement, labels)):
            yield Items(notes)
        if judgement is offered:
            yield Code(str(answers.schedule_setting))
        yield _table(judgement, labels)
    if answers.schedule and not answers.schedule_judgement:
        name = written({last: length for _, last, length in answers.schedule.lengths})
        if answers.refusal:
            yield Line(f"The schedule {name} cannot be launched, so none is offered: {answers.refusal}")
        else:
            check = "'specdec-bench verify CELL' launches it beside the best fixed length"
            yield Line(f"The schedule {name} may do better, or far worse. {check}.")
    if answers.outdated:
        cause = "the answer, the engine, the GPU or a checkpoint has changed since"
        yield Line(f"An earlier verification no longer counts: {cause}. Run 'verify' again.")


def _name(choice: Choice | None, labels: Labels) -> str:
    return labels.get(choice, method_and_length(choice)) if choice else "a fixed length"


def _headline(judgement: Judgement, labels: Labels) -> str:
    checks, fixed = judgement.checks, _name(judgement.fixed, labels)
    subject = _name(judgement.choice, labels)
    subject = (
        f"the {judgement.choice.first.method} schedule {written(judgement.schedule)}" if judgement.schedule else subject
    )
    start = ("Verification" if judgement.fresh else "Check") + (" of a what-if" if judgement.choice.what_if else "")
    if judgement.outcome == "rejected":
        worst = min((check for check in checks if check.rejects), key=_speed)
        others = [check for check in checks if check.rejects and check is not worst]
        also = f" It also fails at {_loads(others)}." if others else ""
        return f"{start}: {subject} is rejected. At {worst.run.load}: {finding(worst, fixed)}.{also}"
    if judgement.outcome == "undecided":
        return f"{start}: {subject} is undecided" + (", and so is not offered." if judgement.schedule else ".")
    if judgement.schedule:
        others_named = f"{fixed} and off" if judgement.must_match_off else fixed
        return f"{start}: {subject} passed. It matched or beat {others_named} at every load."
    return f"{start}: {subject} passed at {_loads([check for check in checks if check.state == 'holds'])}."


def _speed(check: LoadCheck) -> float:
    """A fault, such as lost parity, is worse than any speed."""
    estimate = check.against_fixed or check.against_off
    return estimate.value if estimate and check.state != "barred" else 0.0


def _loads(checks: Sequence[LoadCheck]) -> str:
    return sizes_in_words([check.run.load for check in checks])


def _notes(judgement: Judgement, labels: Labels) -> Iterator[str]:
    checks = judgement.checks
    if judgement.outcome == "undecided":
        yield from _how_to_settle(judgement, labels)
    if judgement.outcome == "rejected" and judgement.fresh:
        yield from _after_rejection(judgement)
    if judgement.outcome == "passed" and judgement.schedule:
        if judgement.choice.what_if:
            yield "Its acceptance was imposed, so there is no setting to paste."
        if slower := [check for check in checks if check.against_off and check.against_off.high < 1]:
            yield f"It is still slower than off at {_loads(slower)}."
    if reused := [check for check in checks if check.run.reused_prompts]:
        whole = all(check.run.reused_prompts == check.run.prompts for check in reused)
        cause = (
            f"Too few fresh prompts exist: at {_loads(reused)}, {'all' if whole else 'some'} took part in the choice"
        )
        yield f"{cause}. A larger data set, with 'requests' set, leaves some over."


def _after_rejection(judgement: Judgement) -> Iterator[str]:
    failing = [check for check in judgement.checks if check.rejects]
    if not any(check.run.measured for check in failing):
        other = ", or try other batch sizes with --schedule" if judgement.schedule else ""
        yield f"It fails only between the measured loads. Add {_loads(failing)} to the cell and run it{other}."
    elif not judgement.schedule:
        yield "To choose again, run the cell with more prompts and repeats."


def _how_to_settle(judgement: Judgement, labels: Labels) -> Iterator[str]:
    lacking = [check for check in judgement.checks if check.state == "lacking"]
    if judgement.schedule and not judgement.fixed:
        yield "No fixed length has a result to set it beside. Add one to the cell, or run 'verify'."
        lacking = []
    for why, same in grouped(lacking, lambda check: finding(check, _name(judgement.fixed, labels))).items():
        yield f"At {_loads(same)}, {why}. '{'verify' if judgement.fresh else 'run'}' launches what is missing."
    if unclear := [check for check in judgement.checks if check.state == "unclear"]:
        repeats = max(_FIRST_REPEATS, 2 * max(len(check.choice.baselines) for check in unclear if check.choice))
        need = "its gain is neither proven again nor ruled out"
        if judgement.schedule:
            need = f"it is not clearly slower, but a match takes {MATCHES:.2f}× with an interval above {FLOOR:.2f}"
        command = f"{'verify' if judgement.fresh else 'run'} with --set repeats={repeats}"
        yield f"At {_loads(unclear)}, {need}. To settle it, repeat {command}: stored launches are kept."
    for first, last, length in judgement.unreached:
        cause = f"No load reached batch sizes {first} to {last}, where it drafts {length}"
        yield f"{cause}. Add such a load to the cell and run it, or leave that tier out."


def _table(judgement: Judgement, labels: Labels) -> Table:
    titles = [f"against\n{_name(judgement.fixed, labels)}"] if judgement.fixed else []
    titles += ["against\noff", "launches", *(["fresh\nprompts"] if judgement.fresh else [])]
    rows = []
    for check in judgement.checks:
        run, launches = check.run, len(check.choice.baselines) if check.choice else 0
        row = [f"{run.load}{'' if run.measured else ' (between)'}", check.state]
        row += [*([times(check.against_fixed)] if judgement.fixed else []), times(check.against_off), str(launches)]
        rows.append(row + ([f"{run.prompts - run.reused_prompts} of {run.prompts}"] if judgement.fresh else []))
    return Table(["load", "check"], titles, rows)


def trial_problems(stored: Sequence[StoredTrials], answers: Sequence[Answers]) -> Iterator[Block]:
    """Leave out the verifications that no longer count, and the kinds of warning that the cell's own jobs have."""
    own = (job for each in answers for experiment in each.by_load for job in experiment.jobs)
    known = {warning.kind for job in own for warning in job.warnings} - {WarningKind.RULE, WarningKind.SETTING}
    runs = (check.run for each in answers for judgement in each.judgements for check in judgement.checks)
    counting = {job for run in runs if run.experiment for job in run.experiment.jobs}
    for each in stored:
        jobs = (job for job in each.study.jobs if job in counting)
        news = [replace(job, warnings=[found for found in job.warnings if found.kind not in known]) for job in jobs]
        if found := list(problems(news, each.folder)):
            yield from (Heading("The verification's jobs", 3), *found)


def intention(proposal: Proposal, labels: Labels) -> str:
    """Say what `verify` is about to launch for one sweep."""
    answers = proposal.answers
    if not proposal.candidates:
        is_off = all(answer.outcome == "off" for answer in answers.by_load.values())
        why = "the answer is off at every load" if is_off else proposal.refusal or "no setting is recommended"
        return f"{labels[answers.sweep]}: there is nothing to verify: {why.rstrip('.')}."
    lengths = ", ".join(f"{each.choice.first.method} {each.choice.draft_length}" for each in proposal.lengths)
    schedules = " and ".join(f"the schedule {written(each.schedule or {})}" for each in proposal.schedules)
    what = f"{schedules} beside {lengths} and off" if schedules else f"{lengths} beside off"
    sizes = ", ".join(f"{size:g}" for size, *_ in proposal.loads())
    load = next(iter(answers.by_load)).anchor.settings.load
    loads = (
        f"the {load}"
        if load.searched
        else f"{sizes} requests/s"
        if load.key == "request_rate"
        else f"{load.key} {sizes}"
    )
    why = f" The schedule cannot be launched: {proposal.refusal}" if proposal.refusal else ""
    if beyond := proposal.out_of_reach():
        why += f" No load reaches a batch of {beyond[0]}, so the schedule can be rejected here, but cannot pass."
    return f"{labels[answers.sweep]}: verifying {what}, at {loads}.{why}"
