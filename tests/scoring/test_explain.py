import pytest

from milter.config import ModelSettings
from milter.message.extract import extract
from milter.message.features import GTUBE
from milter.scoring.explain import explain
from milter.scoring.model import VARIANTS, Model
from tests.mail import demo_mail
from tests.scoring.teaching import demo_model, features_of, made_up, rebuilt


@pytest.mark.parametrize("variant", VARIANTS)
@pytest.mark.parametrize("user", ["", "bob"])
def test_the_parts_add_up_to_the_score(variant, user):
    model, [first, *spam] = demo_model(variant=variant), demo_mail("unseen-spam")
    model.learn_personal(features_of(first), False, "bob")
    unready, _ = rebuilt(spam[:3], demo_mail("train-ham")[:5], variant=variant)
    for judge in model, unready, Model(ModelSettings(variant=variant)):
        for raw in first, *spam, *demo_mail("unseen-ham"), b"", b"\n" + GTUBE:
            verdict, clues, base, personal = explain(judge, extract(raw), user)
            assert verdict == judge.judge_many([extract(raw)], user)[0]
            assert base + personal + sum(clue.points for clue in clues) == pytest.approx(
                verdict.score, abs=1e-4
            )
            assert bool(personal) == (judge is model and raw == first and user == "bob")


def test_clues_are_readable_known_and_strongest_first():
    spam, ham = (
        [raw + word for raw in made_up(t, 30)] for t, word in (("spam", b"lottery"), ("ham", b"agenda"))
    )
    clues = explain(rebuilt(spam, ham)[0], extract(b"\nlottery agenda unheardof")).clues
    words = {clue.token: clue for clue in clues if clue.field == "words"}
    assert words.keys() == {"lottery", "agenda"}
    assert words["lottery"].points > 0 == words["lottery"].ham < words["lottery"].spam
    assert words["agenda"].points < 0 == words["agenda"].spam < words["agenda"].ham
    assert clues == sorted(clues, key=lambda clue: -abs(clue.points))
