"""The first page: is it working, mail and mistakes by day, and what needs attention."""

import time
from collections.abc import Iterator
from itertools import dropwhile

from flask import Blueprint, render_template, url_for

from milter.config import Settings
from milter.console.chart import stacked_bars
from milter.console.site import Site, current_site
from milter.console.wording import ago
from milter.servers.counters import INTERFACES
from milter.servers.probe import greet
from milter.store.history import counts, search
from milter.store.history.changes import DAY
from milter.store.history.counts import Health
from milter.store.history.entry import Entry
from milter.training.report import Report, by_period
from milter.wording import plural

MAX_DAYS = 90  # that the charts have room for
MIN_DAYS = 7
LATEST_MISTAKES = 5

blueprint = Blueprint("overview", __name__)


@blueprint.get("/")
def show() -> str:
    site = current_site()
    status, silent = site.status(), list(_silent_listeners(site.settings))
    report = health = None
    if site.history:
        report = by_period(site.history, site.judged(), since=time.time() - MAX_DAYS * DAY)
        health = counts.health(site.history.database)
    if silent:
        headline = "The daemon is not answering"
    elif not status.ready:
        headline = "Still learning: nothing is flagged yet"
    else:
        headline = (
            "On trial: mail is scored, and left as it is" if site.settings.trial else "Ready, and filtering"
        )
    return render_template(
        "overview.html",
        headline=headline,
        working=status.ready and not silent,
        status=status,
        health=health,
        attention=[(problem, None) for problem in silent] + list(_attention(site, health)),
        report=report,
        latest_mistakes=_latest_mistakes(site),
        **_charts(report) if report else {},
    )


def _silent_listeners(settings: Settings) -> Iterator[str]:
    for name, listener in settings.listeners.items():
        if name in INTERFACES:
            try:
                greet(name, listener.listen)
            except OSError as error:
                why = error.strerror or error
                yield f"[{name}] does not answer on {listener.listen}: {why}. Run `nbmilter doctor`."


def _attention(site: Site, health: Health | None) -> Iterator[tuple[str, str | None]]:
    """Each thing to see to, with the page for it if there is one."""
    status = site.status()
    for problem in status.problems:
        yield problem, url_for("review.show") if "held back" in problem else None
    if status.doubtful:
        doubtful = plural(status.doubtful, "message")
        yield f"{doubtful} may be in the wrong folder, and will not be learnt from.", url_for("review.show")
    if health and health.dropped_at and health.dropped_at > time.time() - DAY:
        lacking = plural(health.dropped, "verdict")
        yield f"The history lacks {lacking}, as its store was slow or full {ago(health.dropped_at)}.", None


def _latest_mistakes(site: Site) -> list[tuple[Entry, str]]:
    mistakes = site.mistakes()
    latest = search.fetch(site.history.database, list(mistakes)[-LATEST_MISTAKES:]) if site.history else []
    return [(entry, mistakes[entry.id]) for entry in latest]


def _charts(report: Report) -> dict[str, object]:
    """From the first day with mail, so that a new site's few bars are not lost in an empty month."""
    days = list(report.periods.items())
    with_mail = len(list(dropwhile(lambda day: not day[1].scored, days)))
    days = days[-max(with_mail, MIN_DAYS) :]
    mail = {day: (figures.scored - figures.flagged, figures.flagged) for day, figures in days}
    mistakes = {day: (figures.missed, figures.rescued) for day, figures in days}
    return {
        "mail": stacked_bars(("passed", "flagged"), mail),
        "mistakes": stacked_bars(("missed", "rescued"), mistakes),
    }
