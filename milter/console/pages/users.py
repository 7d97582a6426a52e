"""Each user's mail, mistakes and labels."""

from flask import Blueprint, render_template, request

from milter.console.site import current_site
from milter.labels.label import ADMIN
from milter.training.report import Figures, by_user

MOST_SHOWN = 200

blueprint = Blueprint("users", __name__)


@blueprint.get("/users")
def show() -> str:
    site, wanted = current_site(), request.args.get("q", "").strip().lower()
    mail, labels = by_user(site.history, site.judged()) if site.history else {}, site.status().users
    everyone = (mail.keys() | labels.keys()) - {ADMIN}
    users = [
        (name, mail.get(name, Figures()), labels.get(name)) for name in sorted(everyone) if wanted in name
    ]
    users.sort(key=lambda user: -user[1].scored)
    return render_template("users.html", users=users[:MOST_SHOWN], matching=len(users), any=bool(everyone))
