"""What waits for the admin's word: held batches and doubtful labels. And the runs, each with its undo."""

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

from milter.console import forms
from milter.console.site import current_site
from milter.training import runs
from milter.training.corrections import settle_doubt
from milter.training.listing import list_labels
from milter.wording import plural

MOST_LABELS = 200  # on a page, from the newest
MOST_RUNS = 30

blueprint = Blueprint("review", __name__)


@blueprint.get("/review")
def show() -> str:
    site, before = current_site(), forms.number("before", 0)
    doubtful = site.remember(
        "doubtful", lambda: list(list_labels(site.database, site.settings, doubtful=True, newest=MOST_LABELS))
    )
    every_run = site.remember("runs", lambda: runs.list_runs(site.database))[::-1]
    earlier = [run for run in every_run if not before or run.id < before]
    return render_template(
        "review.html",
        status=site.status(),
        doubtful=doubtful[::-1],
        held_runs=[run for run in every_run if run.held and not run.undone],
        runs=earlier[:MOST_RUNS],
        more_runs=len(earlier) > MOST_RUNS,
    )


@blueprint.get("/review/runs/<int:number>")
def run(number: int) -> str:
    site = current_site()
    labels = list(list_labels(site.database, site.settings, run=number, newest=MOST_LABELS))
    [summary] = (each for each in runs.list_runs(site.database) if each.id == number)
    return render_template("run.html", run=summary, labels=labels[::-1])


@blueprint.post("/review/settle")
def settle() -> ResponseReturnValue:
    site, spam = current_site(), "spam" in request.form
    try:
        identity = bytes.fromhex(request.form["spam" if spam else "ham"])
    except ValueError:
        abort(400, "The form names no message.")
    with site.changing():
        taught = settle_doubt(site.database, site.settings, identity, spam)
    return forms.done(f"Learnt it as {'spam' if spam else 'good mail'}.", taught.run)


@blueprint.post("/review/release")
def release() -> ResponseReturnValue:
    site, user = current_site(), request.form["user"]
    with site.changing():
        released = runs.release_held(site.database, site.settings, user)
    if not released:
        return forms.done("None of their labels is held back any more, so nothing changed.", kind="problem")
    return forms.done(f"Learnt {plural(released, 'label')} from {user}, for everyone.")


@blueprint.post("/review/undo")
def undo() -> ResponseReturnValue:
    site = current_site()
    with site.changing():
        (number, labels, by), warnings = runs.undo(site.database, site.settings, forms.number("run"))
    text = f"{'Took' if by else 'Put'} back run {number}: {plural(labels, 'label')}."
    return forms.done(" ".join([text, *warnings]), by, kind="problem" if warnings else "done")
