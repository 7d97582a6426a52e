"""Searching the history, one message of it, and correcting one or many."""

from collections.abc import Mapping
from datetime import date, timedelta
from typing import Any

from flask import Blueprint, abort, render_template, request, url_for
from flask.typing import ResponseReturnValue

from milter.console import forms
from milter.console.marks import marked, telling
from milter.console.site import current_site
from milter.errors import NbmilterError
from milter.labels.rules import Action
from milter.scoring.explain import explain
from milter.store.history.entry import Entry
from milter.store.history.search import Query
from milter.training.corrections import as_messages, rule_on_senders
from milter.training.history import History, points_by_part
from milter.training.listing import count_doubtful
from milter.training.report import midnight
from milter.training.teaching import teach
from milter.wording import plural

PAGE = 50
MAX_MISTAKES = 10_000  # that are searched, from the newest
FILTERS = ("q", "user", "show", "since", "until")
CHOICES = {
    "": "All mail",
    "spam": "Spam",
    "ham": "Ham",
    "unsure": "Unsure",
    "untrained": "Untrained",
    "unscored": "Unscored",
    "rescued": "Rescued",
    "missed": "Missed",
    "disagreements": "Disagreements in a trial",
}

blueprint = Blueprint("history", __name__)


@blueprint.get("/history")
def show() -> ResponseReturnValue:
    site = current_site()
    if not site.history:
        return render_template("history.html")
    mistakes = site.mistakes()
    try:
        query = _query(site.history, mistakes)
    except NbmilterError as error:
        return render_template("history.html", entries=[], choices=CHOICES, problem=str(error)), 400
    entries = site.history.page(query, PAGE + 1)
    filters: dict[str, Any] = {name: request.args.get(name) or None for name in FILTERS}
    older = entries[PAGE:] and url_for(".show", after=entries[PAGE - 1].id, **filters)
    return render_template(
        "history.html",
        entries=entries[:PAGE],
        choices=CHOICES,
        mistakes=mistakes,
        older=older,
        days=site.history.limits.days,
    )


@blueprint.get("/history/<int:number>")
def message(number: int) -> str:
    site = current_site()
    [entry] = _history().entries([number])
    with site.model() as model:
        now = model and explain(
            model, entry.extract, site.settings.user(entry.record.sole_user), site.settings.user
        )
    words = telling(now.words) if now else {}
    return render_template(
        "message.html",
        entry=entry,
        parts=points_by_part(entry.record.verdict),
        now=now,
        words=words,
        subject=marked(entry.subject, words),
        text=marked(entry.extract.text.decode(errors="replace"), words),
        acts=next((each.acts for each in site.judged() if each.scoring.id == number), []),
    )


@blueprint.post("/history/correct")
def correct() -> ResponseReturnValue:
    site, action, ids = current_site(), request.form.get("action"), forms.numbers("id")
    if not ids:
        return forms.done("Select at least one message first.", kind="problem")
    entries = _history().entries(ids)
    with site.changing():
        if action in ("spam", "ham"):
            return _teach(entries, spam=action == "spam")
        if action in ("allow", "block"):
            return _add_rules(entries, "allow" if action == "allow" else "block")
    return abort(400, "The form does not say what to do.")


def _teach(entries: list[Entry], spam: bool) -> ResponseReturnValue:
    site, name = current_site(), "spam" if spam else "good mail"
    taught = teach(site.database, site.settings, as_messages(entries), spam)
    if not taught.run:
        return forms.done(f"Already marked as {name}, so nothing changed.")
    count = plural(len({entry.identity for entry in entries}), "message")
    if doubtful := count_doubtful(site.database, site.settings, taught.run):
        problem = f"The other mail contradicts {doubtful:,}, which wait under Review until you confirm."
        return forms.done(f"Marked {count} as {name}. {problem}", taught.run, kind="problem")
    return forms.done(f"Learnt {count} as {name}. Mail that was delivered stays where it is.", taught.run)


def _add_rules(entries: list[Entry], action: Action) -> ResponseReturnValue:
    site, for_site = current_site(), request.form.get("scope") == "site"
    senders = rule_on_senders(site.database, site.settings, entries, action, for_site)
    users = sorted({user for entry in entries for user in entry.record.users})
    who = senders[0] if len(senders) == 1 else plural(len(senders), "sender")
    whose = "everyone" if for_site else users[0] if len(users) == 1 else plural(len(users), "recipient")
    return forms.done(f"{action.capitalize()}ed {who} for {whose}. The rule is listed under Rules.")


def _history() -> History:
    site = current_site()
    return site.history or History(site.settings)  # which raises, and says how to turn it on


def _query(history: History, mistakes: Mapping[int, str]) -> Query:
    show, since, until = request.args.get("show", ""), _day("since"), _day("until")
    if show not in CHOICES:
        raise NbmilterError(f'"{show[:40]}" is not one of the choices under Show.')
    before = (midnight(until + timedelta(1)), 0) if until else None
    if after := forms.number("after", 0):
        [last] = history.entries([after])
        before = (last.time, last.id)
    wanted = [number for number, kind in mistakes.items() if kind == show][-MAX_MISTAKES:]
    return Query(
        text=request.args.get("q", ""),
        user=request.args.get("user", ""),
        verdict="" if show in ("rescued", "missed", "disagreements") else show,
        among=wanted if show in ("rescued", "missed") else None,
        disagreements=show == "disagreements",
        since=midnight(since) if since else 0.0,
        before=before,
    )


def _day(name: str) -> date | None:
    text = request.args.get(name, "")
    try:
        # The clock cannot count to the very first and last dates.
        return min(max(date.fromisoformat(text), date(1971, 1, 1)), date(9000, 1, 1)) if text else None
    except ValueError:
        raise NbmilterError(f'"{text[:40]}" is not a date like 2027-01-31.') from None
