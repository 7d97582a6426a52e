"""The first page: is it working, mail and mistakes by day, and what needs attention."""

from flask import Blueprint, render_template

from milter.console.site import current_site
from milter.training.report import report

blueprint = Blueprint("overview", __name__)


@blueprint.get("/")
def show() -> str:
    history = current_site().history
    return render_template("overview.html", report=history and report(history))
