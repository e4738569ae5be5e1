"""What `verify` is about to launch for one sweep. It is no section, since reading results must import no runner."""

from specdec_bench.reports.labels import Labels, sizes_in_words
from specdec_bench.reports.sections.verification import written
from specdec_bench.sweeps.verify import Proposal


def intention(proposal: Proposal, labels: Labels) -> str:
    deployment = proposal.deployment
    if not proposal.candidates:
        is_off = all(verdict.outcome == "off" for verdict in deployment.chosen.values())
        why = "speculation should be off at every load" if is_off else proposal.refusal or "no setting is recommended"
        why = "no change is advised" if deployment.today and not (is_off or proposal.refusal) else why
        return f"{labels[deployment.sweep]}: there is nothing to verify: {why.rstrip('.')}."
    lengths = ", ".join(
        f"{each.choice.first.method} {each.draft_length}" if each.draft_length else "off" for each in proposal.lengths
    )
    schedules = " and ".join(f"the schedule {written(each.schedule or {})}" for each in proposal.schedules)
    what = f"{schedules} against {lengths} and the baseline" if schedules else f"{lengths} against the baseline"
    if (today := deployment.today) and today.draft_length:
        what = f"{what.removesuffix('the baseline')}today's {labels[today]}"
    loads = sizes_in_words(next(iter(deployment.chosen)).load, (size for size, *_ in proposal.loads()))
    why = f" The schedule cannot be launched: {proposal.refusal}" if proposal.refusal else ""
    if beyond := proposal.out_of_reach():
        why += f" No load reaches a batch of {beyond[0]}, so the schedule can be rejected here, but cannot pass."
    return f"{labels[deployment.sweep]}: verifying {what}, at {loads}.{why}"
