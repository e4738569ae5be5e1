"""Name sweeps, experiments and choices, in no more words than it takes to tell them apart."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import groupby
from pathlib import PurePath
from string import ascii_uppercase
from typing import Any

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.study import Study
from specdec_bench.cells.lengths import AXIS
from specdec_bench.digests import digest
from specdec_bench.grouping import grouped
from specdec_bench.planning.identity import series_key
from specdec_bench.reports.text import with_and
from specdec_bench.results.records import JobRecord
from specdec_bench.results.settings import Load

_IN_TITLE: tuple[str, ...] = (
    "model",
    "engine",
    "workload",
    "temperature",
    "concurrency",
    "request_rate",
    "speed",
    "draft_length",
)
_IN_TITLE += (AXIS,)  # The workload's name has it.
_LONGEST, _SHORTEST_RANGE = 24, 4


class Labels(dict[LoadSweep | Experiment | Choice, str]):
    def __init__(self, study: Study, short: bool = False) -> None:
        """With `short`, a mapping axis is called by its `label`, and a letter stands for each long setting."""
        sweeps, brackets = study.sweeps, study.brackets
        self._short = short
        self.key: dict[str, str] = {}
        drafting = [choice for _, choice in study.choices() if choice.draft_length]
        self._all_imposed = all(choice.what_if for choice in drafting)
        # Readers see no sweep that has not run, so it must neither lengthen other names nor add to the key.
        for has_run, same in grouped(sweeps, lambda sweep: not short or has_run_at_all(sweep)).items():
            self._short = short and has_run
            self._name_sweeps(same, {sweep: brackets[sweep] for sweep in same if sweep in brackets})
        self._short = short
        self._suffixes = {
            series_key(c.first.settings): self.suffix(c) for c in drafting if c.first.current and c in self
        }

    def _name_sweeps(self, sweeps: Sequence[LoadSweep], brackets: Mapping[LoadSweep, LoadSweep]) -> None:
        for title, alike in grouped(sweeps, self._title).items():
            self._add(title, {sweep: _facts(sweep.experiments[0]) for sweep in alike})
        self.update({bracket: self[sweep] for sweep, bracket in brackets.items()})
        for sweep in (*sweeps, *brackets.values()):
            self._name_choices([choice for experiment in sweep.experiments for choice in experiment.choices])
            for load, same in grouped(sweep.experiments, lambda each: str(each.load)).items():
                self._add(f"{self[sweep]}, {load}", {experiment: _facts(experiment) for experiment in same})
            for experiment in sweep.experiments:
                for name, twins in grouped(experiment.choices, self.__getitem__).items():
                    self._add(name, {each: _origin(each.first) for each in twins})

    def apart(self, experiments: Sequence[Experiment]) -> dict[Experiment, str]:
        """Name the settings of experiments that had the same traffic, by the matrix if that tells them apart."""
        distinct = list(dict.fromkeys(experiments))
        by_axes = _distinctions([dict(flattened(self._axes(each.anchor))) for each in distinct])
        by_facts = _distinctions([_facts(each) for each in distinct])
        names = by_facts if any("#" in name or not name for name in by_axes) else by_axes
        if self._short:
            labelled = [_own_labels(each.anchor) for each in distinct]
            names = labelled if all(labelled) and len(set(labelled)) == len(labelled) else names
        return {e: self._shortened(name) or str(e.anchor.engine) for e, name in zip(distinct, names, strict=True)}

    def briefly(self, sweeps: Sequence[LoadSweep]) -> dict[LoadSweep, str]:
        """Name each by its workload, and by whatever else tells it from the others."""
        firsts = {sweep: sweep.experiments[0] for sweep in sweeps}
        varied = [key for key in ("model", "engine") if len({getattr(e.anchor, key) for e in firsts.values()}) > 1]

        models = {str(each.anchor.model) for each in firsts.values()}
        needs_owner = len({PurePath(model).name for model in models}) < len(models)

        def start(sweep: LoadSweep) -> str:
            anchor = firsts[sweep].anchor
            names = [getattr(anchor, key) for key in varied]
            names = [self._shortened(_short(name)) if needs_owner else PurePath(name).name for name in names]
            return ", ".join([str(anchor.workload), *names])

        names: dict[LoadSweep, str] = {}
        for name, alike in grouped(sweeps, start).items():
            for same in grouped(alike, lambda sweep: firsts[sweep].load.key).values():
                rest = self.apart([firsts[sweep] for sweep in same]) if len(same) > 1 else {}
                names |= {sweep: f"{name}, {rest[firsts[sweep]]}" if rest else name for sweep in same}
        return names

    def suffix(self, choice: Choice) -> str:
        return self[choice].removeprefix(method_and_length(choice))

    def drafter(self, choice: Choice) -> str:
        return f"{choice.first.method if choice.draft_length else 'off'}{self.suffix(choice)}"

    def listed(self, choices: Iterable[Choice]) -> str:
        """Many consecutive lengths of one drafter become a range."""

        def run_of(numbered: tuple[int, Choice]) -> object:
            place, choice = numbered
            return (
                choice
                if choice.first.settings.speculation.schedule
                else (self.drafter(choice), choice.draft_length - place)
            )

        runs = ([choice for _, choice in run] for _, run in groupby(enumerate(choices), run_of))
        names: list[str] = []
        for run in runs:
            whole = f"{method_and_length(run[0])} to {run[-1].draft_length}{self.suffix(run[0])}"
            names += [whole] if len(run) >= _SHORTEST_RANGE else [self[choice] for choice in run]
        return with_and(names)

    def lengths(self, jobs: Sequence[JobRecord]) -> str:
        """Name jobs that are no choices, in the way that the other lengths of their drafter are named."""
        drafters = grouped(jobs, lambda job: (job.method, self._suffixes.get(series_key(job.settings), "")))
        return " and ".join(
            f"{method} {', '.join(map(str, sorted({job.draft_length for job in same})))}{suffix}"
            for (method, suffix), same in drafters.items()
        )

    def _add(self, name: str, facts: Mapping[Any, dict[str, Any]]) -> None:
        for named, extra in zip(facts, _distinctions(list(facts.values())), strict=True):
            self[named] = f"{name} ({self._shortened(extra)})" if extra else name

    def _shortened(self, text: str) -> str:
        if not self._short or len(text) <= _LONGEST:
            return text
        lap, place = divmod(len(self.key), len(ascii_uppercase))
        return self.key.setdefault(text, f"{ascii_uppercase[place]}{lap or ''}")

    def _axes(self, job: JobRecord) -> dict[str, Any]:
        axes = job.matrix or {}
        return {axis: _label_of(value) or value for axis, value in axes.items()} if self._short else axes

    def _title(self, sweep: LoadSweep) -> str:
        first = sweep.experiments[0].anchor
        matrices = [self._axes(job) for experiment in sweep.experiments for job in experiment.jobs]
        details = [str(first.workload)]
        details += [] if first.temperature is None else [f"temperature {first.temperature:g}"]
        details += ["as recorded"] if first.settings.workload.replay else []
        details += [f"from {first.origin}"] if first.origin else []
        drafting = [choice for each in sweep.experiments for choice in each.choices if choice.draft_length]
        details += ["what-if"] if drafting and all(choice.what_if for choice in drafting) else []
        details += [
            f"{axis} {self._shortened(shown(value))}"
            for axis, value in matrices[0].items()
            if axis not in _IN_TITLE and all(matrix.get(axis) == value for matrix in matrices)
        ]
        return f"{_short(str(first.model))} on {first.engine}: {', '.join(details)}"

    def _name_choices(self, choices: Sequence[Choice]) -> None:
        names = {drafter: _short(drafter) for choice in choices if (drafter := choice.first.draft_model)}
        if len(set(names.values())) < len(names):
            names = {drafter: drafter for drafter in names}
        for alike in grouped(choices, lambda choice: choice.first.method).values():
            varied = len({digest(choice.first.settings.speculation.args) for choice in alike}) > 1
            # An engine's own switch takes the rates of a what-if, which differ with every length.
            if all(choice.what_if for choice in alike):
                by_length = grouped(alike, lambda choice: choice.draft_length).values()
                varied = any(len({digest(c.first.settings.speculation.args) for c in same}) > 1 for same in by_length)
            for choice in alike:
                job = choice.first
                details = [names[job.draft_model]] if len(names) > 1 and job.draft_model else []
                details += [f"{key}={value}" for key, value in job.settings.speculation.args.items() if varied]
                if self._short and details:
                    details = [_family_label(choice, alike) or self._shortened(", ".join(details))]
                several = len({each.curve for each in alike} - {()}) > 1
                if choice.what_if and (several or not (self._short and self._all_imposed)):
                    details.append(self._shortened("what-if" + "".join(f" {r:g}" for r in choice.curve if several)))
                details += ["earlier"] if job.earlier_baseline else []
                suffix = (f" ({', '.join(details)})" if details else "") + ("" if job.current else " (old)")
                self[choice] = method_and_length(choice) + suffix


def has_run_at_all(sweep: LoadSweep) -> bool:
    rows = (job for experiment in sweep.experiments for choice in experiment.choices for job in choice.rows)
    return any(job.status in ("done", "failed") or job.probe for job in rows)


def _label_of(value: Any) -> str | None:
    return shown(value["label"]) if isinstance(value, Mapping) and value.get("label") is not None else None


def _own_labels(job: JobRecord) -> str:
    return ", ".join(filter(None, map(_label_of, (job.matrix or {}).values())))


def _family_label(choice: Choice, alike: Sequence[Choice]) -> str | None:
    """Return the labels of the axes that tell its drafter from all the others, if there are such."""
    matrices = {each.family: each.first.matrix or {} for each in alike}
    axes = [key for key in matrices[choice.family] if len({_label_of(m.get(key)) for m in matrices.values()}) > 1]
    names = {family: ", ".join(filter(None, (_label_of(m.get(key)) for key in axes))) for family, m in matrices.items()}
    return names[choice.family] if len(set(names.values())) == len(names) else None


def method_and_length(choice: Choice) -> str:
    length = choice.first.settings.speculation.schedule_label or choice.draft_length
    return f"{choice.first.method} {length}" if choice.draft_length else "off"


def per_gpu(choices: Iterable[Choice]) -> str:
    """Return the end of a rate's unit. An engine on the CPU, or behind a URL, may have no GPU that is known."""
    return " per GPU" if any(choice.first.settings.gpus for choice in choices) else ""


def loads_in_words(experiments: Sequence[Experiment]) -> str:
    return sizes_in_words(experiments[0].load, (each.load.size for each in experiments))


def sizes_in_words(like: Load, sizes: Iterable[float]) -> str:
    if like.searched:
        return f"the {like}"
    listed = with_and(f"{size:g}" for size in sizes)
    return f"{listed} requests/s" if like.key == "request_rate" else f"{like.key} {listed}"


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _short(model: str) -> str:
    return "…/" + "/".join(PurePath(model).parts[-2:]) if model.count("/") > 2 else model


def _facts(experiment: Experiment) -> dict[str, Any]:
    settings = {key: value for key, value in experiment.settings.as_dict().items() if key != "speculation"}
    found = {f"{key} revision" if key == "model" else key: value for key, value in experiment.fingerprint.items()}
    settings["workload"] |= dict.fromkeys(("concurrency", "request_rate", "speed", "warmup"))
    return dict(flattened(settings)) | found


def _distinctions(facts: Sequence[dict[str, Any]]) -> list[str]:
    """Give each its values of the keys on which they disagree, and a number if that is not enough."""
    if len(facts) == 1:
        return [""]
    every = dict.fromkeys(key for each in facts for key in each)
    differing = [key for key in every if len({shown(each.get(key)) for each in facts}) > 1]
    for keys in ([key for key in differing if key != "prompts_hash"], differing):  # A hash tells a reader least.
        texts = [", ".join(f"{key}={shown(each[key])}" for key in keys if each.get(key) is not None) for each in facts]
        if len(set(texts)) == len(texts):
            return texts
    return [f"{text} #{number}".lstrip() for number, text in enumerate(texts, 1)]


def _origin(job: JobRecord) -> dict[str, Any]:
    return job.fingerprint | {"folder": job.folder, "rules": digest(job.settings.rules, 6)}


def flattened(value: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, item in value.items():
        if isinstance(item, Mapping):
            yield from flattened(item, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", item
