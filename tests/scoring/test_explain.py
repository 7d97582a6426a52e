import pytest

from milter.config import ModelSettings
from milter.labels.rules import Rule
from milter.message.extract import extract
from milter.message.features import GTUBE
from milter.scoring.explain import MAX_WORD, explain
from milter.scoring.model import Model
from milter.scoring.rulebook import Rulebook, pack_rulebook
from tests.mail import demo_mail
from tests.scoring.teaching import demo_model, made_up, rebuilt
from tests.senders import BOB, NEWS, bounce_of, sent_by


@pytest.mark.parametrize("variant", ["multinomial", "bernoulli"])
@pytest.mark.parametrize("user", ["", BOB])
def test_the_parts_add_up_to_the_score(variant, user):
    model, spam, ham = demo_model(variant=variant), demo_mail("unseen-spam"), demo_mail("unseen-ham")
    model.rulebook = Rulebook(pack_rulebook([Rule(BOB, NEWS, "allow", typed=True)], sent=[]))
    unready, _ = rebuilt(spam[:3], ham[:5], variant=variant)
    allowed, padded = sent_by(NEWS, spam[0].partition(b"From:")[2]), spam[1] + b"".join(ham)
    for judge in model, unready, Model(ModelSettings(variant=variant)):
        for raw in allowed, padded, bounce_of(spam[0]), *spam[:4], *ham[:4], b"", b"\n" + GTUBE:
            why = explain(judge, extract(raw), user)
            assert why.verdict == judge.verdicts([extract(raw)], [[user] if user else []])[0]
            assert why.base + why.overruled + sum(why.parts.values()) == pytest.approx(why.verdict.score)
            assert bool(why.overruled) == (judge is model and raw == allowed and user == BOB)


def test_the_clues_make_up_their_part_but_for_what_every_message_has():
    model, [spam, *_] = demo_model(), demo_mail("unseen-spam")
    for raw in spam, spam + b"".join(demo_mail("unseen-ham")), demo_mail("unseen-ham")[0]:
        why = explain(model, extract(raw))
        of_text = sum(clue.points for clue in why.clues if clue.field in ("words", "letters"))
        assert of_text == pytest.approx(why.parts["text"], rel=0.25)


def taught(spam_words, ham_words):
    spam, ham = (
        [raw.replace(b"\n\n", f"\n\n{words} ".encode()) for raw in made_up(topic, 30)]
        for topic, words in (("spam", spam_words), ("ham", ham_words))
    )
    return rebuilt(spam, ham)[0]


def test_clues_are_readable_known_and_strongest_first():
    clues = explain(taught("lottery", "agenda"), extract(b"\nlottery agenda unheardof")).clues
    words = {clue.token: clue for clue in clues if clue.field == "words"}
    assert words.keys() == {"lottery", "agenda"}
    assert words["lottery"].points > 0 == words["lottery"].ham < words["lottery"].spam
    assert words["agenda"].points < 0 == words["agenda"].spam < words["agenda"].ham
    assert clues == sorted(clues, key=lambda clue: -abs(clue.points))


@pytest.mark.parametrize(
    ("spammy", "good", "between"),
    [
        ("Unbelievable", "don't", " "),
        ("Glücksspiel", "café-théâtre", " — "),
        ("ВЫИГРЫШ", "совещание", ", "),
        ("लॉटरी", "बैठक", " "),
        ("무료대출상담", "회의록입니다", ". "),
        ("代开发票优惠", "明天下午开会", "\N{FULLWIDTH COMMA}"),
    ],
)
def test_words_are_shown_whole_in_any_script(spammy, good, between):
    model = taught(spammy, good)
    words = dict(explain(model, extract(f"\n{good}{between}{spammy}{between}".encode())).words)
    assert words.keys() == {spammy.lower(), good}
    assert words[spammy.lower()] > 0 > words[good]


def test_only_words_that_a_reader_sees_are_shown_and_none_is_endless():
    raw = b'Content-Type: text/html\n\n<a href="http://agenda.example/">lottery</a> ' + b"lottery" * 500
    words = dict(explain(taught("lottery", "agenda"), extract(raw)).words)
    assert words.keys() == {"lottery", ("lottery" * 9)[:MAX_WORD] + "…"}


def test_the_sentence_says_what_decided():
    model = taught("lottery", "agenda")
    model.rulebook = Rulebook(pack_rulebook([Rule("", "@shop.example", "block", typed=True)], sent=[]))
    [spam], [ham] = made_up("spam", 1, 900), made_up("ham", 1, 900)
    spam, ham, blocked = (explain(model, extract(raw)).sentence for raw in (spam, ham, sent_by(NEWS, ham)))
    assert spam.startswith("This message is spam, mostly because its")
    assert ham.endswith("of earlier good mail.")
    assert blocked == "This message is spam, because the site's rule blocks @shop.example."


def test_it_says_why_an_allow_did_not_hold():
    model, spam = demo_model(), demo_mail("unseen-spam")[0].partition(b"From:")[2]
    model.rulebook = Rulebook(pack_rulebook([Rule("", NEWS, "allow", typed=True)], sent=[]))
    forged = extract(sent_by(NEWS, spam, dmarc="fail"), authserv_id=["mx.example.test"])
    assert "failed the DMARC check" in explain(model, forged).sentence
