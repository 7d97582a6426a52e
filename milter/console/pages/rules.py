"""Listing, adding and removing rules."""

from flask import Blueprint, abort, render_template, request
from flask.typing import ResponseReturnValue

from milter.console import forms
from milter.console.site import current_site
from milter.labels.rules import Action
from milter.training.rules import add_rules, known_users, list_rules, parse_sender, remove_rule

MOST_SHOWN = 200

blueprint = Blueprint("rules", __name__)


@blueprint.get("/rules")
def show() -> str:
    site, wanted = current_site(), request.args.get("q", "").strip().lower()
    rules = list_rules(site.database, site.settings)[::-1]
    matching = [each for each in rules if wanted in each.rule.sender or wanted in each.rule.user]
    return render_template("rules.html", rules=matching[:MOST_SHOWN], matching=len(matching), any=bool(rules))


@blueprint.post("/rules/add")
def add() -> ResponseReturnValue:
    site, sender = current_site(), parse_sender(request.form["sender"])
    if request.form["action"] not in ("allow", "block"):
        abort(400, "The form does not say what to do.")
    action: Action = "block" if request.form["action"] == "block" else "allow"
    user = site.settings.user(request.form.get("user", ""))
    is_stranger = bool(user) and user not in known_users(site.database, site.settings, site.history)
    with site.changing():
        add_rules(site.database, site.settings, action, [sender], user)
    text = f"{action.capitalize()}ed {sender} for {user or 'everyone'}."
    if is_stranger:
        return forms.done(f"{text} Nothing else is known of that user, so check the name.", kind="problem")
    return forms.done(text)


@blueprint.post("/rules/remove")
def remove() -> ResponseReturnValue:
    site = current_site()
    with site.changing():
        rule = remove_rule(site.database, site.settings, forms.number("id"))
    return forms.done(f"Removed the rule to {rule.action} {rule.sender} for {rule.user or 'everyone'}.")
