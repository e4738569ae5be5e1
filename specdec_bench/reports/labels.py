"""Name sweeps, experiments and choices, in no more words than it takes to tell them apart."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from specdec_bench.analysis.experiments import Choice, Experiment, LoadSweep
from specdec_bench.analysis.study import Study
from specdec_bench.digests import digest
from specdec_bench.grouping import grouped
from specdec_bench.results.records import JobRecord

_IN_TITLE = ("model", "engine", "workload", "temperature", "concurrency", "request_rate", "speed", "draft_length")


class Labels(dict[LoadSweep | Experiment | Choice, str]):
    def __init__(self, study: Study) -> None:
        sweeps, brackets = study.sweeps, study.brackets
        for title, alike in grouped(sweeps, _title).items():
            self._add(title, {sweep: _facts(sweep.experiments[0]) for sweep in alike})
        self.update({bracket: self[sweep] for sweep, bracket in brackets.items()})
        for sweep in (*sweeps, *brackets.values()):
            self._name_choices([choice for experiment in sweep.experiments for choice in experiment.choices])
            for load, same in grouped(sweep.experiments, lambda each: load_of(each.anchor)).items():
                self._add(f"{self[sweep]}, {load}", {experiment: _facts(experiment) for experiment in same})
            for experiment in sweep.experiments:
                for name, twins in grouped(experiment.choices, self.__getitem__).items():
                    self._add(name, {each: _origin(each.first) for each in twins})

    def apart(self, experiments: Sequence[Experiment]) -> dict[Experiment, str]:
        """Name the settings of experiments that had the same traffic, by the matrix if that tells them apart."""
        distinct = list(dict.fromkeys(experiments))
        by_axes = _distinctions([dict(flattened(each.anchor.matrix or {})) for each in distinct])
        by_facts = _distinctions([_facts(each) for each in distinct])
        names = by_facts if any("#" in name or not name for name in by_axes) else by_axes
        return {each: name or str(each.anchor.engine) for each, name in zip(distinct, names, strict=True)}

    def suffix(self, choice: Choice) -> str:
        return self[choice].removeprefix(method_and_length(choice))

    def listed(self, choices: Iterable[Choice]) -> str:
        return ", ".join(self[choice] for choice in choices)

    def _add(self, name: str, facts: Mapping[Any, dict[str, Any]]) -> None:
        for named, extra in zip(facts, _distinctions(list(facts.values())), strict=True):
            self[named] = f"{name} ({extra})" if extra else name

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
                details += _what_if(choice, several=len({each.curve for each in alike} - {()}) > 1)
                details += ["earlier"] if job.earlier_baseline else []
                suffix = (f" ({', '.join(details)})" if details else "") + ("" if job.current else " (old)")
                self[choice] = method_and_length(choice) + suffix


def _what_if(choice: Choice, several: bool) -> list[str]:
    rates = [f"{rate:g}" for rate in choice.curve if several]
    return [" ".join(["what-if", *rates])] if choice.what_if else []


def method_and_length(choice: Choice) -> str:
    length = choice.first.settings.speculation.schedule_label or choice.draft_length
    return f"{choice.first.method} {length}" if choice.draft_length else "off"


def load_of(job: JobRecord) -> str:
    return str(job.settings.load)


def shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def _title(sweep: LoadSweep) -> str:
    first = sweep.experiments[0].anchor
    matrices = [job.matrix or {} for experiment in sweep.experiments for job in experiment.jobs]
    details = [str(first.workload)]
    details += [] if first.temperature is None else [f"temperature {first.temperature:g}"]
    details += ["as recorded"] if first.settings.workload.replay else []
    details += [f"from {first.origin}"] if first.origin else []
    drafting = [choice for experiment in sweep.experiments for choice in experiment.choices if choice.draft_length]
    details += ["what-if"] if drafting and all(choice.what_if for choice in drafting) else []
    details += [
        f"{axis} {shown(value)}"
        for axis, value in matrices[0].items()
        if axis not in _IN_TITLE and all(matrix.get(axis) == value for matrix in matrices)
    ]
    return f"{_short(str(first.model))} on {first.engine}: {', '.join(details)}"


def _short(model: str) -> str:
    return "…/" + "/".join(PurePath(model).parts[-2:]) if model.count("/") > 2 else model


def _facts(experiment: Experiment) -> dict[str, Any]:
    settings = {key: value for key, value in experiment.anchor.settings.as_dict().items() if key != "speculation"}
    found = {f"{key} revision" if key == "model" else key: value for key, value in experiment.fingerprint.items()}
    settings["workload"] |= dict.fromkeys(("concurrency", "request_rate", "speed", "warmup"))
    return dict(flattened(settings)) | found


def _distinctions(facts: Sequence[dict[str, Any]]) -> list[str]:
    """Give each its values of the keys on which they disagree, and a number if that is not enough."""
    if len(facts) == 1:
        return [""]
    keys = dict.fromkeys(key for each in facts for key in each)
    differing = [key for key in keys if len({shown(each.get(key)) for each in facts}) > 1]
    texts = [", ".join(f"{key}={shown(each[key])}" for key in differing if each.get(key) is not None) for each in facts]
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
