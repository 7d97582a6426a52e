"""Reading and the model together: what looks the same to a person gets the same verdict."""

import random

import pytest

from milter.message.extract import extract
from tests.mail import demo_mail
from tests.message.samples import multipart, part
from tests.scoring.teaching import rebuilt

PHRASES = {
    ("Chinese", True): "优惠代开发票 价格最低欢迎咨询 恭喜您中了大奖 汇款领取奖金 免费赠送 点击链接赚钱",
    ("Chinese", False): "下周二上午开会 草稿已经写好 周末一起去爬山 谢谢你的帮助 论文需要修改 孩子明天放假",
    (
        "Japanese",
        True,
    ): "今すぐ無料登録 高額当選です 簡単に稼げる副業 口座が停止 期間限定価格 こちらをクリック",
    (
        "Japanese",
        False,
    ): "来週の会議の資料 昨日はありがとう 実家に帰ります 議事録を確認 駅で待ち合わせ 原稿を直す",
    ("Russian", False): "Привет! Встреча перенесена. Отчёт готов, посмотри. Спасибо за помощь. Увидимся.",
}


def in_language(language, spam, number):
    rng = random.Random(f"{language}{number}")
    phrases = rng.sample(PHRASES[language, spam].split(), 5)
    return part((" " if language == "Russian" else "").join(phrases), headers=f"Subject: {phrases[0]}\n")


def wordless(kind, number):
    """Spam that is one link, one image or one PDF."""
    headers = f"From: user{number}@bulk{number % 3}.example.net\nX-Mailer: Blaster {number % 2}\n"
    if kind == "link":
        return part(f"http://short.example.net/{number * 7919:x}", headers=headers)
    attachment = part(random.Random(number).randbytes(500), f'{kind}; name="scan{number}"', "base64")
    return multipart(attachment, headers=headers)


WORDLESS = ["link", "image/gif", "application/pdf"]


@pytest.fixture(scope="module")
def judge():
    mail = [(raw, label == "spam") for label in ("spam", "ham") for raw in demo_mail(f"train-{label}")]
    mail += [(in_language(*kind, number), kind[1]) for kind in PHRASES for number in range(15)]
    mail += [(wordless(kind, number), True) for kind in WORDLESS for number in range(8)]
    model, _ = rebuilt([raw for raw, spam in mail if spam], [raw for raw, spam in mail if not spam])
    return lambda raw: model.verdicts([extract(raw)])[0]


def as_page(raw, change=str):
    head = raw.partition(b"MIME-Version")[0].decode()
    return part(change(extract(raw).text.decode()), "text/html", headers=head)


def filler(label):
    return " ".join(extract(raw).text.decode() for raw in demo_mail(f"train-{label}"))


def test_unseen_demo_mail_gets_the_right_verdicts(judge):
    assert [judge(raw).kind for raw in demo_mail("unseen-spam")] == ["spam"] * 6
    assert [judge(raw).kind for raw in demo_mail("unseen-ham")] == ["ham"] * 6


@pytest.mark.parametrize(
    "disguise",
    [
        lambda text: f'<div style="display:none">{filler("ham")}</div>{text}',
        lambda text: f'<font color="#ffffff">{filler("ham")}</font>{text}',
        "\u200b".join,
        "<!-- x -->".join,
        lambda text: text.translate(str.maketrans("aeop", "аеор")),
    ],
    ids=["hidden filler", "white filler", "zero-width marks", "comments", "look-alikes"],
)
def test_disguised_spam_keeps_its_verdict(judge, disguise):
    assert all(judge(as_page(raw, disguise)).is_spam for raw in demo_mail("unseen-spam"))


def test_hidden_preview_text_does_not_make_a_newsletter_spam(judge):
    preview = '<div style="display:none">Our news this week' + "&zwnj;&nbsp;" * 90 + "</div>"
    assert not any(
        judge(as_page(raw, lambda text: preview + text)).is_spam for raw in demo_mail("unseen-ham")
    )


@pytest.mark.parametrize(("language", "spam"), PHRASES)
def test_reworded_mail_in_other_scripts_is_told_apart(judge, language, spam):
    assert [judge(in_language(language, spam, number)).is_spam for number in range(100, 105)] == [spam] * 5


@pytest.mark.parametrize("kind", WORDLESS)
def test_spam_without_words_is_caught_by_headers_and_structure(judge, kind):
    assert judge(wordless(kind, 100)).is_spam
