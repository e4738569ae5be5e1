"""What was checked of the replies: one line for the first screen, and a table for programs."""

from collections.abc import Iterator
from typing import Any

import pandas as pd

from specdec_bench.analysis.quality import Quality, quality_of
from specdec_bench.analysis.study import Study
from specdec_bench.reports.document import Line
from specdec_bench.reports.frames import CHOICE_COLUMNS, frame, identity_of
from specdec_bench.reports.labels import Labels
from specdec_bench.reports.text import counted
from specdec_bench.results.parity.accuracy import accuracies, change, marks_in_words
from specdec_bench.results.parity.evidence import one_in

_ACCURACY = ["accuracy", "baseline_accuracy", "accuracy_change", "accuracy_change_low", "accuracy_change_high"]
_MARKED = ["answers", "cut_replies", "baseline_cut_replies"]
_OF_WORST = ["wrong_share", "baseline_wrong_share", "first_choice_shift", "begins_at"]
_DETECTABLE = ["detectable_share", "detectable_shift"]
_METHODS = {"scored": "checked against the model's own probabilities", "compared": "compared with the baseline's"}


def quality_table(study: Study, labels: Labels) -> pd.DataFrame:
    rows = (
        identity_of(labels, experiment, choice) | _row(quality_of(choice))
        for experiment, choice in study.choices()
        if choice.draft_length and choice.done
    )
    figures = [*_OF_WORST, *_DETECTABLE, *_ACCURACY, *_MARKED]
    own = ["state", "check", "tokens_checked", *figures, "summary", "example", "what_if"]
    return frame(rows, ["experiment", "choice", *CHOICE_COLUMNS, *own], figures)


def _row(found: Quality) -> dict[str, Any]:
    worst, marks = found.worst, found.choice.marks
    row: dict[str, Any] = {"state": found.state, "check": worst.method or None, "tokens_checked": found.tokens_checked}
    row |= {"summary": found.summary, "example": worst.example or None}
    figures = {name: value for name in _OF_WORST if isinstance(value := getattr(worst, name), int | float)}
    if marks:
        figures |= zip(_MARKED, (marks.pairs, marks.cut, marks.baseline_cut), strict=True)
        figures |= zip(_ACCURACY, (*accuracies(marks), *change(marks)), strict=True) if marks.pairs else ()
    return row | figures | {name: found.smallest(name) for name in _DETECTABLE}


def what_was_checked(study: Study, labels: Labels) -> Iterator[Line]:
    """The line has the weakest check and the worst change of accuracy, so that it holds for every choice."""
    found = [quality_of(choice) for choice in study.latest if choice.draft_length and choice.done]
    if not found:
        return
    checked = [each for each in found if each.state != "unchecked"]
    sentences = [_tokens(checked)] if checked else []
    if unchecked := [each for each in found if each.state == "unchecked"]:
        which = f"in {len(unchecked):,} of {len(found):,} results, " * bool(checked)
        which += (
            "no token was checked" if checked or any(each.choice.marks for each in found) else "nothing was checked"
        )
        why = "the check broke off" if unchecked[0].choice.jobs[0].parity_unchecked else unchecked[0].summary
        sentences.append(f"{which}: {why.rpartition('; ')[2]}")
    marked = [(each.choice, each.choice.marks) for each in found if each.choice.marks]
    if marked:
        choice, marks = min(marked, key=lambda each: change(each[1])[0] if each[1].pairs else 1)
        sentences.append(f"{'at worst, ' * (len(marked) > 1)}with {labels[choice]}, {marks_in_words(marks)}")
    text = ". ".join([sentences[0], *(each[0].upper() + each[1:] for each in sentences[1:])])
    states = {each.state for each in found if not (each.state == "unchecked" and each.choice.what_if)}
    yield Line(f"Replies: {text}.", "bad" if "fail" in states else "doubt" if states - {"pass"} else "plain")


def _tokens(checked: list[Quality]) -> str:
    methods = {method for each in checked for method in each.values("method")}
    how = " or ".join(words for method, words in _METHODS.items() if method in methods)
    tokens = sum(each.tokens_checked for each in checked)
    what = f"{tokens:,} output tokens were {how}" if how else "only short, separate replies were compared"
    what = what if how or methods != {"none"} else "no token was checked"
    if failed := sum(each.state == "fail" for each in checked):
        return f"{what}, and {failed:,} of {counted(len(checked), 'result')} failed"
    if doubted := sum(each.state != "pass" for each in checked):
        doubt = f"{doubted:,} of {counted(len(checked), 'result')} may differ from the baseline"
        return f"{what}, and {doubt}. The details say how. To settle it, raise 'parity_prompts' and use --rerun"
    share, shift = (max(filter(None, (each.smallest(name) for each in checked)), default=None) for name in _DETECTABLE)
    sentences = [f"{what}, with no fault"]
    if share:
        bias = f", or a sampling bias of {100 * shift:.1f} points" if shift else ""
        check = "Comparing finds only gross faults: it" if "compared" in methods else "This check"
        rarer = ", but could miss rarer faults" if share <= 1 / 2 else ""
        sentences.append(f"{check} can detect {one_in(share)}{bias}{rarer}")
    elif not how:
        sentences.append("That finds only gross faults")
    if ends := [end for each in checked for end in each.values("scored_up_to")]:
        sentences.append(f"Memory allowed scoring only up to token {min(ends):,} of a reply")
    if how and (untimed := sum(not each.tokens_checked for each in checked)):
        sentences.append(f"In {counted(untimed, 'result')}, only short, separate replies were compared")
    return ". ".join(sentences)
