"""Give each choice one colour in every chart of a report: a hue for its drafter, and a shade for its draft length."""

import colorsys

from matplotlib.colors import to_hex, to_rgb

from specdec_bench.analysis.experiments import Choice
from specdec_bench.reports.render.html.drawing import FAINT, colour
from specdec_bench.reports.report import Report

_LIGHTEST, _DARKEST = 0.76, 0.4
"""Both show on a light page and on a dark one."""


class Colours:
    def __init__(self, report: Report) -> None:
        self._labels = report.labels
        self._lengths: dict[str, set[int]] = {}
        for choice in (each for experiment in report.answers.measured for each in experiment.drafting):
            self._lengths.setdefault(self._labels.drafter(choice), set()).add(choice.draft_length)

    def of_drafter(self, choice: Choice) -> str:
        name = self._labels.drafter(choice)
        return colour(list(self._lengths).index(name)) if choice.draft_length and name in self._lengths else FAINT

    def of(self, choice: Choice) -> str:
        lengths = sorted(self._lengths.get(self._labels.drafter(choice), ()))
        if len(lengths) < 2 or choice.draft_length not in lengths:
            return self.of_drafter(choice)
        hue, _, saturation = colorsys.rgb_to_hls(*to_rgb(self.of_drafter(choice)))
        lightness = _LIGHTEST + (_DARKEST - _LIGHTEST) * lengths.index(choice.draft_length) / (len(lengths) - 1)
        return to_hex(colorsys.hls_to_rgb(hue, lightness, 0.85 * saturation))
