"""Verifications in words: what passed, what was rejected and by how much, and what would settle the rest."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from specdec_bench.analysis.answers import Answers
from specdec_bench.analysis.deployment import Deployment
from specdec_bench.analysis.experiments import Choice
from specdec_bench.analysis.stats import decide
from specdec_bench.analysis.verify import LoadCheck, Verification
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import TONES, Block, Code, Heading, Items, Line, Table
from specdec_bench.reports.labels import Labels, method_and_length, sizes_in_words
from specdec_bench.reports.notes import finding
from specdec_bench.reports.sections.problems import problems
from specdec_bench.reports.text import times
from specdec_bench.results.kinds import WarningKind

_FIRST_REPEATS = 3


def written(schedule: Mapping[int, int]) -> str:
    """Write a schedule as a cell or `--schedule` takes it."""
    return "{" + ", ".join(f"{last}: {length}" for last, length in schedule.items()) + "}"


def verification_blocks(deployment: Deployment, labels: Labels) -> Iterator[Block]:
    found, setting = deployment.verifications, deployment.schedule_setting
    for verification in sorted(found.by_setup.values(), key=lambda each: bool(each.schedule)):
        yield Line(_headline(verification, labels), TONES[verification.outcome])
        if notes := list(_notes(verification, labels)):
            yield Items(notes)
        if setting and verification is deployment.schedule_verification:
            yield Code(setting)
        yield _table(verification, labels)
    if deployment.schedule and not deployment.schedule_verification:
        name = written({last: length for _, last, length in deployment.schedule.lengths})
        if found.refusal:
            yield Line(f"The schedule {name} cannot be launched, so none is offered: {found.refusal}")
        else:
            best = deployment.compromise
            gain = f"up to {max(best.worst_loss / (1 - best.worst_loss), 0.01):.0%} faster" if best else "faster"
            untested = f"The schedule {name} (the draft length up to each batch size) may be {gain}, or far slower"
            yield Line(f"{untested}. Test it with 'specdec-bench verify CELL'.")
    if found.outdated:
        cause = "the answer, the engine, the GPU or a checkpoint has changed since"
        yield Line(f"An earlier verification no longer counts: {cause}. Run 'verify' again.")


def _name(choice: Choice | None, labels: Labels) -> str:
    return labels.get(choice, method_and_length(choice)) if choice else "a fixed length"


def _headline(verification: Verification, labels: Labels) -> str:
    checks, fixed = verification.checks, _name(verification.fixed, labels)
    subject = _name(verification.choice, labels)
    if verification.schedule:
        subject = f"the {verification.choice.first.method} schedule {written(verification.schedule)}"
    start = ("Verification" if verification.fresh else "Check") + (
        " of a what-if" if verification.choice.what_if else ""
    )
    if verification.outcome == "rejected":
        worst = verification.worst
        others = [check for check in checks if check.rejects and check is not worst]
        also = f" It also fails at {_loads(others)}." if others else ""
        return f"{start}: {subject} is rejected. At {worst.run.load}: {finding(worst, fixed)}.{also}"
    if verification.outcome == "undecided":
        return f"{start}: {subject} is undecided" + (", and so is not offered." if verification.schedule else ".")
    if verification.schedule:
        others_named = f"{fixed} and the baseline" if verification.must_match_off else fixed
        return f"{start}: {subject} passed. It matched or beat {others_named} at every load."
    return f"{start}: {subject} passed at {_loads([check for check in checks if check.state == 'holds'])}."


def _loads(checks: Sequence[LoadCheck]) -> str:
    return sizes_in_words(checks[0].run.load, (check.run.load.size for check in checks))


def _notes(verification: Verification, labels: Labels) -> Iterator[str]:
    checks = verification.checks
    if (
        verification.given
        and verification.outcome != "rejected"
        and (measured := [check for check in checks if check.gain])
    ):
        yield "; ".join(map(_gain, measured)) + "."
    if verification.outcome == "undecided":
        yield from _how_to_settle(verification, labels)
    if verification.outcome == "rejected" and verification.fresh:
        yield from _after_rejection(verification)
    if verification.outcome == "passed" and verification.schedule:
        if verification.choice.what_if:
            yield "Its acceptance was imposed, so there is no setting to paste."
        if slower := [check for check in checks if check.is_slower_than_off]:
            yield f"It is still slower than the baseline at {_loads(slower)}."
    if reused := [check for check in checks if check.run.reused_prompts]:
        whole = all(check.run.reused_prompts == check.run.prompts for check in reused)
        cause = f"at {_loads(reused)}, {'all' if whole else 'some'} were also used to choose the setting"
        yield f"Too few fresh prompts exist: {cause}. A larger dataset, with 'requests' set, leaves some unused."


def _gain(check: LoadCheck) -> str:
    other = "today's setting" if check.run.is_against_today else "the baseline"
    return f"{times(check.gain)} against {other} at {_loads([check])}"


def _after_rejection(verification: Verification) -> Iterator[str]:
    failing = [check for check in verification.checks if check.rejects]
    if not any(check.run.measured for check in failing):
        other = ", or try other batch sizes with --schedule" if verification.schedule else ""
        yield f"It fails only between the measured loads. Add {_loads(failing)} to the cell and run it{other}."
    elif not (verification.schedule or verification.given):
        yield "To choose again, run the cell with more prompts and repeats."


def _how_to_settle(verification: Verification, labels: Labels) -> Iterator[str]:
    lacking = [check for check in verification.checks if check.state == "lacking"]
    if verification.schedule and not verification.fixed:
        yield "No fixed length has a result to compare it with. Add one to the cell, or run 'verify'."
        lacking = []
    for why, same in grouped(lacking, lambda check: finding(check, _name(verification.fixed, labels))).items():
        yield f"At {_loads(same)}, {why}. '{'verify' if verification.fresh else 'run'}' launches what is missing."
    if unclear := [check for check in verification.checks if check.state == "unclear"]:
        repeats = max(_FIRST_REPEATS, 2 * max(check.launches for check in unclear))
        need = f"its gain is neither proven{'' if verification.given else ' again'} nor ruled out"
        if verification.schedule:
            match = f"{decide.MATCHES:.2f}× with an interval above {decide.MATCH_FLOOR:.2f}"
            need = f"it is not clearly slower, but to pass it needs {match}"
        command = f"{'verify' if verification.fresh else 'run'} with --set repeats={repeats}"
        # No number of launches passes a schedule with a tier that no load reaches.
        remedy = "" if verification.unreached else f" To settle it, repeat {command}: stored launches are kept."
        yield f"At {_loads(unclear)}, {need}.{remedy}"
    if reused := [check for check in verification.checks if check.state == "reused"]:
        yield f"At {_loads(reused)}, its gain held in a new launch, but on the same prompts that it was chosen on."
    for first, last, length in verification.unreached:
        cause = f"No load reached batch sizes {first} to {last}, where it drafts {length}"
        yield f"{cause}. Add such a load to the cell and run it, or leave that tier out."


def _table(verification: Verification, labels: Labels) -> Table:
    titles = [f"against\n{_name(verification.fixed, labels)}"] if verification.fixed else []
    has_today = any(check.run.today and check.run.today.draft_length for check in verification.checks)
    titles += ["against\ntoday's"] if has_today else []
    titles += ["against the\nbaseline", "launches", *(["fresh\nprompts"] if verification.fresh else [])]
    rows = []
    for check in verification.checks:
        run, launches = check.run, check.launches
        row = [f"{run.load}{'' if run.measured else ' (between)'}", check.state]
        row += [times(check.against_fixed)] if verification.fixed else []
        row += [*([times(check.against_today)] if has_today else []), times(check.against_off), str(launches)]
        rows.append(row + ([f"{run.prompts - run.reused_prompts} of {run.prompts}"] if verification.fresh else []))
    return Table(["load", "check"], titles, rows)


def trial_problems(answers: Answers) -> Iterator[Block]:
    """Leave out the verifications that no longer count, and the kinds of warning that the cell's own jobs have."""
    own = (job for experiment in answers.all_loads for choice in experiment.choices for job in choice.rows)
    known = {warning.kind for job in own for warning in job.warnings} - {WarningKind.RULE, WarningKind.SETTING}
    runs = (
        check.run
        for each in answers.deployments
        for verification in each.verifications.by_setup.values()
        for check in verification.checks
    )
    counting = {job for run in runs if run.experiment for choice in run.experiment.choices for job in choice.rows}
    for each in answers.trials:
        jobs = (job for job in each.study.jobs if job in counting)
        news = [replace(job, warnings=[found for found in job.warnings if found.kind not in known]) for job in jobs]
        if found := list(problems(news, each.folder)):
            yield from (Heading("The verification's jobs"), *found)
