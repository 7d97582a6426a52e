"""Listing, adding and removing rules."""

from flask import Blueprint, render_template, request
from flask.typing import ResponseReturnValue

from milter.console import forms
from milter.console.site import current_site
from milter.labels.rules import Action
from milter.training.rules import add_rules, list_rules, parse_sender, remove_rule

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
    action: Action = "block" if request.form["action"] == "block" else "allow"
    user = site.settings.user(request.form.get("user", ""))
    with site.changing():
        add_rules(site.database, site.settings, action, [sender], user)
    return forms.done(f"{action.capitalize()}ed {sender} for {user or 'everyone'}.")


@blueprint.post("/rules/remove")
def remove() -> ResponseReturnValue:
    site = current_site()
    with site.changing():
        rule = remove_rule(site.database, site.settings, forms.number("id"))
    return forms.done(f"Removed the rule to {rule.action} {rule.sender} for {rule.user or 'everyone'}.")
