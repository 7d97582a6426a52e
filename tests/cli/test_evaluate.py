import json
import sqlite3
from contextlib import closing
from itertools import chain, product

import pytest
import turbohtml

from tests.mail import demo_mail, synthetic


def write_index(folder, mail):
    for number, (_, raw) in enumerate(mail):
        (folder / f"{number}.eml").write_bytes(raw)
    index = folder / "index"
    index.write_text("".join(f"{label} {number}.eml\n" for number, (label, _) in enumerate(mail)))
    return index


@pytest.fixture
def mail():
    spam, ham = ([(label, raw) for raw in demo_mail(f"train-{label}")] for label in ("spam", "ham"))
    return list(chain.from_iterable(zip(spam, ham, strict=True)))


def test_the_figures_are_those_of_the_scores_of_every_line(nbmilter, tmp_path, mail):
    mail += mail[:2]
    result = nbmilter("evaluate", write_index(tmp_path, mail), "--scores", tmp_path / "scores", "--json")
    lines = [line.split() for line in (tmp_path / "scores").read_text().splitlines()]
    assert [label for label, _, _ in lines] == [label for label, _ in mail]
    assert [verdict for _, _, verdict in (lines[0], *lines[-2:])] == ["untrained", "spam", "ham"]
    spam, ham = ([float(points) for label, points, _ in lines if label == name] for name in ("spam", "ham"))
    figures = json.loads(result.stdout)
    wrong = sum((s < h) + (s == h) / 2 for s, h in product(spam, ham))
    assert figures["one_minus_roca_percent"] == pytest.approx(100 * wrong / 41**2)
    assert figures["missed_at_strict_loss_percent"] == pytest.approx(
        100 * sum(s <= max(ham) for s in spam) / 41
    )
    assert figures["spam_missed"] == sum(label == "spam" != verdict for label, _, verdict in lines)
    assert not (tmp_path / "nbmilter.db").exists()


def test_a_message_is_scored_before_it_is_learnt(nbmilter, tmp_path, mail):
    scores = []
    for label in ("spam", "ham"):
        nbmilter("evaluate", write_index(tmp_path, [*mail, (label, mail[0][1])]), "--scores", tmp_path / "s")
        scores.append((tmp_path / "s").read_text().split()[-2])
    assert scores[0] == scores[1]


def test_the_ledger_is_replayed_with_its_classes_mixed_and_is_left_alone(nbmilter, trained_db, tmp_path):
    def contents():
        with closing(sqlite3.connect(trained_db)) as connection:
            return list(connection.iterdump())

    before = contents()
    result = nbmilter("evaluate", "--scores", tmp_path / "scores", "--report", tmp_path / "report.html")
    assert all(name in result.stdout for name in ("1-ROCA%", "F1", "PR-AUC", "Log loss", "Brier score"))
    assert (tmp_path / "scores").read_text().split()[::3] == ["spam", "ham"] * 40
    assert (tmp_path / "report.html").stat().st_mode & 0o777 == 0o600
    assert contents() == before


def test_the_report_stands_alone_and_shows_mail_as_text(nbmilter, tmp_path, mail):
    subject = "<script>alert(1)</script> $plots &amp;"
    mistake = f"Subject: {subject}\nFrom: <img src=x>\n".encode() + demo_mail("unseen-spam")[0]
    nbmilter("evaluate", write_index(tmp_path, [*mail, ("ham", mistake)]), "--report", tmp_path / "r.html")
    page = turbohtml.parse((tmp_path / "r.html").read_text())
    assert len(page.select("svg")) == 4
    assert not page.select("script,link,[src],[href]")
    assert subject in page.select_one("section td:nth-child(4)").text


@pytest.mark.parametrize("labels", [["spam"], ["ham", "ham"], ["spam", "ham"]])
def test_very_little_mail_or_one_class_still_gives_a_report(nbmilter, tmp_path, labels):
    index = write_index(tmp_path, [(label, synthetic(label, 1)) for label in labels])
    result = nbmilter("evaluate", index, "--json", "--report", tmp_path / "r.html")
    assert result.exit_code == 0
    assert (json.loads(result.stdout)["pr_auc"] is None) == (len(set(labels)) == 1)
    assert "Brier score" in (tmp_path / "r.html").read_text()


def test_mistakes_of_use_get_one_line_and_overwrite_nothing(nbmilter, tmp_path, mail):
    index = write_index(tmp_path, mail[:2])
    for arguments, cause in [
        ([], "no labelled mail"),
        ([tmp_path / "absent"], "No such file"),
        ([tmp_path / "0.eml"], "line 1"),
        ([index, "--report", tmp_path / "absent" / "r.html"], "cannot write"),
        ([index, "--scores", index], "name another file"),
    ]:
        result = nbmilter("evaluate", *arguments)
        assert (result.exit_code, result.stderr.count("\n")) == (1, 1)
        assert cause in result.stderr
    assert index.read_text() == "spam 0.eml\nham 1.eml\n"
