"""The paired change in task accuracy. Only the questions that one side gets right and the other wrong are evidence."""

import math
from collections.abc import Mapping

from specdec_bench.results.parity.evidence import Marks, Parity

_ALPHA, _WARN_ALPHA = 0.002, 0.025
_Z = 1.96


def paired(own: Mapping[str, bool | None], base: Mapping[str, bool | None]) -> Marks | None:
    both = [(mark, base[name]) for name, mark in own.items() if name in base]
    whole = [pair for pair in both if None not in pair]
    right, gained, lost = sum(bool(b) for _, b in whole), whole.count((True, False)), whole.count((False, True))
    cuts = (sum(pair[side] is None for pair in both) for side in (0, 1))
    return Marks(len(whole), right, gained, lost, *cuts) if both else None


def accuracies(marks: Marks) -> tuple[float, float]:
    return (marks.baseline_right + marks.gained - marks.lost) / marks.pairs, marks.baseline_right / marks.pairs


def change(marks: Marks) -> tuple[float, float, float]:
    """Return it with its 95% interval, which is Wald's after adding half a pair to each of the four outcomes."""
    pairs, net = marks.pairs + 2, marks.gained - marks.lost
    margin = _Z * math.sqrt(marks.gained + marks.lost + 1 - net**2 / pairs) / pairs
    value = net / marks.pairs
    return value, max(-1, min(value, net / pairs - margin)), min(1, max(value, net / pairs + margin))


def judge_marks(marks: Marks) -> Parity:
    """Replies that turn to gibberish often run on until they are cut off, so more of those are a loss too."""
    p_value = min(_sign_test(marks.lost, marks.gained), _sign_test(marks.cut, marks.baseline_cut))
    return "fail" if p_value < _ALPHA else "warn" if p_value < _WARN_ALPHA else "pass"


def _sign_test(worse: float, better: float) -> float:
    """This is McNemar's exact test, one-sided."""
    if worse <= better:
        return 1.0
    from scipy.special import betainc

    return float(betainc(worse, better + 1, 0.5))


def marks_in_words(marks: Marks) -> str:
    cut = f"'max_tokens' cut off {marks.cut:,.0f} of its replies and {marks.baseline_cut:,.0f} of the baseline's"
    if not marks.pairs:
        return f"accuracy is unknown, since {cut}" + ". Raise it" * (judge_marks(marks) == "pass")
    (own, base), (value, low, high) = accuracies(marks), (100 * each for each in change(marks))
    figures = f"accuracy is {own:.1%} against {base:.1%} on {marks.pairs:,.0f} answers"
    return f"{figures}, {value:+.1f} points [{low:+.1f}, {high:+.1f}]" + (
        f" ({cut})" if marks.cut or marks.baseline_cut else ""
    )
