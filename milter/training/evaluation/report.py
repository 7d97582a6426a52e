"""A replay as one HTML page that loads nothing and runs nothing. Text from mail is escaped."""

from collections.abc import Sequence
from html import escape
from importlib.resources import files
from string import Template

from milter import __version__
from milter.config import ModelSettings
from milter.errors import printable
from milter.scoring.classifier import alpha_of
from milter.training.evaluation import curves
from milter.training.evaluation.measures import Measures
from milter.training.evaluation.trials import ScoredMessage

WORST = 10  # mistakes shown of each kind
HEADLINES = 4
_HAM, _SPAM = '<b class="ham">{}</b>'.format, '<b class="spam">{}</b>'.format


def report(source: str, trials: Sequence[ScoredMessage], measures: Measures, settings: ModelSettings) -> str:
    rows = measures.rows()
    return Template((files(__package__) / "report.html").read_text("utf-8")).substitute(
        source=_text(source),
        messages=f"{measures.spam:,} spam and {measures.ham:,} ham",
        settings=f"{settings.variant.title()}, alpha {alpha_of(settings):g},"
        f" ham-loss budget {100 * settings.ham_loss:g}%",
        headlines=_figures(rows[:HEADLINES]),
        others=_figures(rows[HEADLINES:]),
        plots=_plots(trials, measures),
        lost=_mistakes(trials, spam=False),
        missed=_mistakes(trials, spam=True),
        version=__version__,
    )


def _figures(rows: list[tuple[str, str, str]]) -> str:
    return "\n".join(
        f"<div><dt>{name}</dt><dd><b>{value}</b><small>{meaning}</small></dd></div>"
        for name, value, meaning in rows
    )


def _plots(trials: Sequence[ScoredMessage], measures: Measures) -> str:
    if not (measures.spam and measures.ham):
        return "<p>The plots need both spam and ham.</p>"
    plots = [
        (
            "ROC curve",
            "Every possible threshold, on logit axes; lower left is better. The ring is the filter's own.",
            curves.roc(trials, measures),
        ),
        (
            "Scores",
            f"{_HAM('Ham')} and {_SPAM('spam')}. Dashes mark the threshold; the end bars hold outliers.",
            curves.histograms(trials),
        ),
        (
            "Learning curve",
            f"{_SPAM('Spam missed')} and {_HAM('ham lost')} since the previous dot, on a square-root scale.",
            curves.learning(trials),
        ),
        (
            "Calibration",
            "On the dashed line, probabilities mean what they say. Larger dots hold more messages.",
            curves.calibration(trials),
        ),
    ]
    return "\n".join(
        f"<figure><figcaption><h2>{title}</h2><p>{caption}</p></figcaption>{svg}</figure>"
        for title, caption, svg in plots
    )


def _mistakes(trials: Sequence[ScoredMessage], spam: bool) -> str:
    wrong = [
        (number, trial)
        for number, trial in enumerate(trials, 1)
        if trial.spam == spam != trial.verdict.is_spam and trial.verdict.kind != "untrained"
    ]
    if not wrong:
        return "<p>None, once the model was trained.</p>"
    wrong.sort(key=lambda mistake: mistake[1].verdict.score, reverse=not spam)
    rows = "\n".join(
        f"<tr><td>{trial.verdict.shown_score:.1f}<td>{trial.verdict.probability:.1%}<td>{number:,}"
        f"<td>{_text(trial.subject) or '<i>No subject</i>'}<small>{_text(trial.file)}</small>"
        f"<td>{_text(trial.sender)}"
        for number, trial in wrong[:WORST]
    )
    return f"<table><tr><th>Score<th>P(spam)<th>Number<th>Subject<th>From\n{rows}</table>"


def _text(text: str) -> str:
    return escape(printable(text))
