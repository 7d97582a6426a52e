import pytest

from milter.message.extract import extract
from milter.scoring.model import Model
from tests.scoring.teaching import features_of, kinds, made_up, near_copy, rebuilt


@pytest.fixture
def model():
    return rebuilt(made_up("spam", 60), made_up("ham", 60))[0]


def sent_by(sender, raw, more=""):
    return f"From: {sender}\n{more}".encode() + raw.partition(b"\n")[2]


def newsletter(topic, count=10):
    return [
        sent_by(f"News <news-{n**3}@example.com>", raw) for n, raw in enumerate(made_up(topic, count, 500))
    ]


def correct(model, raws, spam, user):
    return [model.learn_personal(features_of(raw), spam, user) for raw in raws]


@pytest.mark.parametrize(("shared", "wanted"), [("ham", "spam"), ("spam", "ham")])
def test_one_correction_gives_a_user_their_way_on_later_issues_and_on_nothing_else(model, shared, wanted):
    first, *later = newsletter(shared)
    correct(model, [first], wanted == "spam", "bob")
    assert kinds(model, later, "bob") == {wanted}
    assert kinds(model, later, "ann") == kinds(model, later) == {shared}
    assert kinds(model, made_up(shared, 50, 1000), "bob") == {shared}


def test_a_near_copy_from_another_sender_follows_the_correction(model):
    raw = sent_by("one@example.com", b"".join(made_up("ham", 6, 500)))
    correct(model, [raw], True, "bob")
    assert kinds(model, [sent_by("other@example.org", near_copy(raw))], "bob") == {"spam"}


def test_a_mailing_list_takes_five_corrections(model):
    posts = [
        sent_by(f"{name}@example.com", raw, "List-Id: Birds <birds.example.org>\n")
        for name, raw in zip("abcdefgh", made_up("ham", 8, 500), strict=True)
    ]
    correct(model, posts[:4], True, "bob")
    assert kinds(model, posts[4:], "bob") == {"ham"}
    correct(model, posts[4:5], True, "bob")
    assert kinds(model, posts[5:], "bob") == {"spam"}


def test_a_user_can_change_their_mind(model):
    issues = newsletter("ham")
    correct(model, issues[:3], True, "bob")
    correct(model, issues[3:4], False, "bob")
    assert kinds(model, issues[3:], "bob") == {"ham"}


def test_a_forged_sender_does_not_get_a_welcome_ones_pass(model):
    welcome, forged = newsletter("spam", 2)
    correct(model, [welcome], False, "bob")
    failed = extract(b"Authentication-Results: mx; dmarc=fail\n" + forged, authserv_id=["mx"])
    assert model.judge_many([failed], "bob")[0].kind == "spam"


def test_a_label_that_agrees_with_the_verdict_adds_nothing(model):
    before = model.dump(True)
    [lesson] = correct(model, newsletter("ham", 1), False, "bob")
    assert model.dump(True) == before
    model.unlearn(features_of(newsletter("ham", 1)[0]), lesson, "bob")
    assert model.dump(True) == before


def test_a_flood_of_corrections_changes_no_score_of_anyone_else(model):
    correct(model, newsletter("spam", 1), False, "ann")
    ham = made_up("ham", 500, 1000)
    extracts = [extract(raw) for raw in ham]
    before = model.judge_many(extracts, "ann")
    correct(model, ham, True, "bob")
    assert model.judge_many(extracts, "ann") == before
    assert kinds(model, ham, "bob") == {"spam"}


def test_lessons_reach_a_copy_of_the_model_and_are_taken_back_exactly(model):
    before, issues, copy = model.dump(True), newsletter("ham"), Model(model.settings)
    [lesson] = correct(model, issues[:1], True, "bob")
    copy.apply(before)
    copy.apply(model.dump(False))
    assert kinds(copy, issues, "bob") == {"spam"}
    copy.unlearn(features_of(issues[0]), lesson, "bob")
    assert copy.dump(True) == before
    with pytest.raises(ValueError, match="not learnt"):
        copy.unlearn(features_of(issues[0]), lesson, "bob")
