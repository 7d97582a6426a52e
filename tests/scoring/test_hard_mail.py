"""Mail that gives a filter little to go on, or that is written to get past it."""

import base64
import random

import pytest

from milter.message.extract import extract
from tests.mail import demo_mail
from tests.scoring.teaching import demo_model, kinds, rebuilt, written_in

HTML = "Content-Type: text/html; charset=utf-8"
PLAIN = "Content-Type: text/plain; charset=utf-8"


def wordless(kind, number):
    rng = random.Random(number)
    name = "".join(rng.choices("bcdfghjklm", k=7))
    head = f"From: {name}@{name[::-1]}.example\nTo: undisclosed-recipients:;\nSubject: {name[:3]}\n"
    if kind == "link":
        return f"{head}\nhttp://{name}.example/r/{rng.randrange(10**6)}\n".encode()
    part = f'Content-Type: {kind}; name="{name}.{kind[-3:]}"\nContent-Transfer-Encoding: base64\n'
    return f"{head}{part}\n".encode() + base64.encodebytes(rng.randbytes(300))


def rewritten(raw, content_type, change):
    """The message with a new body, made from the text that it showed."""
    message = extract(raw)
    headers = [line for line in message.headers.decode().split("\n") if not line.startswith("content-")]
    head = "\n".join([*headers, f"Subject: {message.subject.decode()}", content_type])
    return f"{head}\n\n{change(message.text.decode())}".encode()


@pytest.mark.parametrize("kind", ["link", "image/gif", "application/pdf"])
def test_spam_that_is_one_link_or_one_file_is_learnt_and_caught(kind):
    model = demo_model(spam=[wordless(kind, number) for number in range(10)])
    assert kinds(model, [wordless(kind, number) for number in range(10, 30)]) == {"spam"}
    assert kinds(model, demo_mail("unseen-ham")) == {"ham"}


@pytest.mark.parametrize(
    ("spam", "ham"),
    [
        ("的了发票优惠代开公司免费赚钱", "的了会议明天论文老师实验讨论"),
        ("のはをです無料当選今すぐ登録", "のはをです会議資料明日確認"),
    ],
)
def test_reworded_spam_in_a_script_without_spaces_is_caught_and_ham_is_not(spam, ham):
    spam, ham = ([written_in(letters, number, "") for number in range(40)] for letters in (spam, ham))
    model, _ = rebuilt(spam[:20], ham[:20])
    assert (kinds(model, spam[20:]), kinds(model, ham[20:])) == ({"spam"}, {"ham"})


FILLER = " ".join(extract(raw).text.decode() for raw in demo_mail("train-ham")[:20]).replace("<", "")
DISGUISES = {
    "hidden filler": (HTML, lambda text: f'<div style="display:none">{FILLER}</div><p>{text}</p>'),
    "zero-width marks": (PLAIN, "\u200b".join),
    "look-alike letters": (PLAIN, lambda text: text.translate(str.maketrans("aeo", "аео"))),
}


@pytest.mark.parametrize("disguise", DISGUISES)
def test_spam_in_disguise_keeps_its_verdict(disguise):
    spam = demo_mail("unseen-spam")
    assert kinds(demo_model(), [rewritten(raw, *DISGUISES[disguise]) for raw in spam]) == {"spam"}


def test_ham_with_hidden_preview_text_stays_ham():
    preview = '<span style="display:none">Claim your free prize now, limited offer</span><p>{}</p>'.format
    assert kinds(demo_model(), [rewritten(raw, HTML, preview) for raw in demo_mail("unseen-ham")]) == {"ham"}


def test_russian_mail_stays_ham_after_spam_in_look_alike_letters_is_learnt():
    disguised = [rewritten(raw, *DISGUISES["look-alike letters"]) for raw in demo_mail("train-spam")]
    letter = "Добрый день! Отправляю протокол вчерашнего совещания. Посмотрите, пожалуйста, до среды."
    russian = [rewritten(raw, PLAIN, lambda _: letter) for raw in demo_mail("unseen-ham")]
    assert "spam" not in kinds(demo_model(spam=disguised), russian)
