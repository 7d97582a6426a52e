"""The report's four plots, each as SVG. They need trials of both classes."""

import math
from collections.abc import Sequence

import numpy as np

from milter.scoring.verdict import THRESHOLD
from milter.training.evaluation.chart import Axis, Chart
from milter.training.evaluation.measures import Measures
from milter.training.evaluation.trials import ScoredMessage
from nbcore import metrics

SHARES = (0.0001, 0.001, 0.01, 0.1, 0.5, 0.9)
BINS = 60


def roc(trials: Sequence[ScoredMessage], measures: Measures) -> str:
    lost, caught, _ = metrics.roc_curve([t.spam for t in trials], [t.verdict.score for t in trials])
    chart = Chart(Axis("Ham lost", SHARES, _percent, _logit), Axis("Spam missed", SHARES, _percent, _logit))
    chart.line(zip(lost.tolist(), (1 - caught).tolist(), strict=True), "model")
    ours = measures.ham_lost / measures.ham, measures.spam_missed / measures.spam
    chart.dot(ours, "mark", f"{ours[0]:.2%} of ham lost, {ours[1]:.2%} of spam missed", 5)
    return chart.svg("Spam missed against ham lost, at every threshold")


def calibration(trials: Sequence[ScoredMessage]) -> str:
    curve = metrics.calibration_curve([t.spam for t in trials], [t.verdict.probability for t in trials])
    ticks = (0, 0.2, 0.4, 0.6, 0.8, 1)
    chart = Chart(Axis("Probability given", ticks, _percent), Axis("Share that was spam", ticks, _percent))
    bins = list(zip(*(column.tolist() for column in curve), strict=True))
    chart.line([(0, 0), (1, 1)], "guide")
    chart.line([(given, observed) for observed, given, _ in bins], "model")
    for observed, given, count in bins:
        tooltip = f"{count:,.0f} messages given {given:.1%}: {observed:.1%} were spam"
        chart.dot((given, observed), "model", tooltip, 2 + 1.3 * math.log10(count))
    return chart.svg("The share of spam against the probability given")


def learning(trials: Sequence[ScoredMessage]) -> str:
    """Error rates in stretches that grow by half, so that early learning and late both show."""
    ends = [len(trials)]
    while ends[0] > 15:
        ends.insert(0, ends[0] * 2 // 3)
    powers = [10**power for power in range(1, max(math.ceil(math.log10(len(trials))), 2) + 1)]
    chart = Chart(
        Axis("Messages seen", powers, scale=math.log),
        Axis("Misjudged", (0, 0.01, 0.05, 0.2, 0.5, 1), _percent, math.sqrt),
    )
    for name, spam in (("spam", True), ("ham", False)):
        points = []
        for start, end in zip([0, *ends], ends, strict=False):
            if wrong := [t.verdict.is_spam != spam for t in trials[start:end] if t.spam == spam]:
                points.append((end, sum(wrong) / len(wrong)))
                tooltip = f"Messages {start + 1:,} to {end:,}: {sum(wrong):,} of {len(wrong):,} {name}"
                chart.dot(points[-1], name, tooltip, 3)
        chart.line(points, name)
    return chart.svg("Spam missed and ham lost as mail is learnt")


def histograms(trials: Sequence[ScoredMessage]) -> str:
    low, high = np.percentile([t.verdict.score for t in trials], [0.5, 99.5])
    low, high = min(low, 0), max(high, THRESHOLD + 1)
    step = 5 * math.ceil((high - low) / 40)
    ticks = range(math.floor(low / step) * step, math.ceil(high / step) * step + 1, step)
    low, high = ticks[0], ticks[-1]
    # One edge is at the threshold, so that no bin holds both verdicts.
    width = (high - low) / BINS
    edges = THRESHOLD + width * np.arange((low - THRESHOLD) // width, (high - THRESHOLD) // width + 2)
    scores = np.clip([t.verdict.score for t in trials], low + width / 2, high - width / 2)
    spam = np.array([t.spam for t in trials])
    counts = {"ham": np.histogram(scores[~spam], edges)[0], "spam": np.histogram(scores[spam], edges)[0]}
    powers = [10**power for power in range(len(str(max(map(np.max, counts.values())))) + 1)]
    chart = Chart(Axis("Score", ticks), Axis("Messages", [0, *powers], scale=math.log1p))
    for name, heights in counts.items():
        outline = zip(np.repeat(edges, 2).tolist(), [0, *np.repeat(heights, 2).tolist(), 0], strict=True)
        chart.area(outline, name)
    chart.line([(THRESHOLD, 0), (THRESHOLD, powers[-1])], "guide")
    return chart.svg("How many spam and ham messages got each score")


def _logit(share: float) -> float:
    return math.log(share / (1 - share))


def _percent(share: float) -> str:
    return f"{100 * share:g}%"
