"""The ranking of engine settings and drafters."""

from collections.abc import Iterator, Sequence

from specdec_bench.analysis.ranking import Contender, Ranking
from specdec_bench.grouping import grouped
from specdec_bench.reports.document import Block, Heading, Items, Line, Table
from specdec_bench.reports.labels import Labels, loads_in_words, per_gpu
from specdec_bench.reports.text import amount, between, money, times

_MOST_IN_FULL = 2
_BY = {"per_user": "speed per user", "throughput": "tokens/s", "energy": "tokens per joule", "capacity": "capacity"}
_OVER_LIMIT = " (over a limit)"


def rankings_briefly(rankings: Sequence[Ranking], labels: Labels) -> Iterator[Block]:
    """Of many rankings, give the first two, and join the loads at which those are the same."""
    if len(rankings) <= _MOST_IN_FULL:
        yield from (block for ranking in rankings for block in ranking_blocks(ranking, labels))
        return
    for by, same in grouped(rankings, _by).items():
        by_row = grouped(same, lambda each: _first_two(each, labels))
        if len(pairs := {row[2:] for row in by_row}) == 1:
            leader, second = pairs.pop()
            yield Line(f"By {by}, {leader} leads at every load. Next is {second}, at up to {_closest(same)} of that.")
            continue
        rows = [
            [workload, loads_in_words([each.entries[0].experiment for each in alike]), *two, _closest(alike)]
            for (workload, _, *two), alike in by_row.items()
        ]
        yield Heading(f"Leaders by {by}")
        yield Table(["workload", "load", "leader", "second"], ["second against\nthe leader, at best"], rows)
    yield from _models_differ([entry for ranking in rankings for entry in ranking.entries[:2]])


def _by(ranking: Ranking) -> str:
    objective = ranking.goal.objective
    return _BY[objective] + (
        per_gpu(e.choice for e in ranking.entries) if objective in ("throughput", "capacity") else ""
    )


def _first_two(ranking: Ranking, labels: Labels) -> tuple[str, ...]:
    """The table of outcomes has the draft lengths."""
    names, first = labels.apart([e.experiment for e in ranking.entries]), ranking.entries[0].experiment

    def name(entry: Contender) -> str:
        setting = f"{names[entry.experiment]}, " if len(names) > 1 else ""
        return f"{setting}{labels.drafter(entry.choice)}{'' if entry.keeps_limits else _OVER_LIMIT}"

    return str(first.anchor.workload), first.load.key, *map(name, ranking.entries[:2])


def _closest(rankings: Sequence[Ranking]) -> str:
    ratios = filter(None, (each.entries[1].against_leader for each in rankings))
    return times(max(ratios, key=lambda ratio: ratio.value, default=None))


def ranking_blocks(ranking: Ranking, labels: Labels) -> Iterator[Block]:
    entries, first, goal = ranking.entries, ranking.entries[0].experiment, ranking.goal
    yield Heading(f"Ranking by {_by(ranking)}: {first.anchor.workload}, {first.load}")
    own = ranking.goal.objective in ("capacity", "energy")
    titles = [_by(ranking).replace(" ", "\n", 1)] if own else []
    titles += [
        "tokens/s\nper user",
        f"output\ntokens/s{per_gpu(entry.choice for entry in entries)}",
        *(["cost per\nmillion tokens"] if goal.gpu_price else []),
        "against\nthe leader",
    ]
    titles += ["against\ntoday's"] if any(entry.over_today for entry in entries) else []
    names = labels.apart([entry.experiment for entry in entries])
    rows = [
        [
            *([names[entry.experiment]] if len(names) > 1 else []),
            labels[entry.choice] + " (gain unproven)" * entry.lacks_proof + ("" if entry.keeps_limits else _OVER_LIMIT),
            *([between(entry.score) if entry.score else "none"] if own else []),
            amount(entry.per_user.value if entry.per_user else None),
            amount(entry.per_gpu),
            *([money(goal.cost_per_million_tokens(entry.per_gpu))] if goal.gpu_price else []),
            "" if entry is entries[0] else times(entry.against_leader),
            *(["today's" if entry.choice.is_deployed else times(entry.over_today)] if "today" in titles[-1] else []),
        ]
        for entry in entries
    ]
    yield Table([*(["setting"] if len(names) > 1 else []), "best draft"], titles, rows)
    yield from _models_differ(entries)


def _models_differ(entries: Sequence[Contender]) -> Iterator[Items]:
    if len({each.choice.first.model for each in entries}) > 1:
        yield Items(["The models differ. If their tokenizers differ too, their token rates cannot be compared."])
