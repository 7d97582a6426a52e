import json

import pytest

from milter.cli.tune import write_choice
from milter.config import ModelSettings, Sources
from milter.store.database import Database
from milter.store.models import StoredModel
from milter.training.evaluation.measures import Measures
from milter.training.evaluation.tuning import Candidate, choose
from tests.mail import as_mbox, synthetic

POOR = "[model]\nalpha = 1e6  # far too much\n"


@pytest.fixture
def config(tmp_path):
    file = tmp_path / "config.toml"
    file.write_text(POOR)
    return file


def test_both_variants_are_ranked_and_nothing_changes_without_apply(nbmilter, trained_db, config):
    result = json.loads(nbmilter("--config", config, "tune", "--json").stdout)
    assert {row["variant"] for row in result["candidates"]} == {"multinomial", "bernoulli"}
    assert [row["alpha"] for row in result["candidates"] if row["current"]] == [1e6]
    assert result["choice"] == result["candidates"][0]
    assert config.read_text() == POOR


def test_apply_writes_the_choice_and_leaves_a_model_to_match(nbmilter, trained_db, config):
    assert "chosen" in nbmilter("--config", config, "tune", "--apply").stdout
    settings = Sources(config, str(trained_db)).load()
    assert settings.model.alpha < 1e6
    assert StoredModel(Database(settings.database), settings.model).refresh().counts == (40, 40)


def test_folds_are_judged_on_mail_that_they_have_not_learnt(nbmilter):
    for label, numbers in (("spam", range(30)), ("ham", range(30, 60))):
        nbmilter("learn", label, "-", "--force", input=as_mbox(synthetic("alike", n) for n in numbers))
    assert json.loads(nbmilter("tune", "--json").stdout)["choice"]["one_minus_roca_percent"] > 20


def test_too_little_mail_is_refused(nbmilter):
    nbmilter("learn", "spam", "-", input=synthetic("spam", 1))
    result = nbmilter("tune")
    assert result.exit_code == 1
    assert "needs 20 spam and 20 ham; the ledger has 1 and 0" in result.stderr


def test_a_win_in_a_minority_of_folds_changes_nothing():
    def candidate(*errors):
        return Candidate(ModelSettings(), [Measures(9, 9, 0, 0, 0, 0, 0, error) for error in errors])

    current, lucky, better = candidate(9, 1, 1), candidate(0, 2, 2), candidate(8, 0, 1)
    assert choose([current, lucky]) == ([lucky, current], current, current)
    assert choose([current, better]).choice is better


@pytest.mark.parametrize(
    "text",
    [
        '# mine\n[milter]\nlisten = "127.0.0.1:8894"\n',
        "\ufeff# mine\r\n[Model]\r\nAlpha = 2\r\n\r\n[limits]\r\nconnections = 5\r\n",
        "model.alpha = 2  # mine\n[limits]\nconnections = 5\n",
        "model = {alpha = 2}  # mine",
    ],
)
def test_the_config_keeps_its_comments_its_mode_and_its_other_keys(config, text):
    config.write_bytes(text.encode())
    config.chmod(0o640)
    before, chosen = Sources(config).load(), ModelSettings("bernoulli", 0.5)
    write_choice(config, chosen)
    after = Sources(config).load()
    assert (after.model, after.limits, after.milter) == (chosen, before.limits, before.milter)
    assert "# mine" in config.read_text()
    assert config.stat().st_mode & 0o777 == 0o640
