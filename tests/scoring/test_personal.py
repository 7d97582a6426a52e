"""Rules that are learnt from what users do, through the real ledger and trainer."""

import shutil

import pytest

from tests.scoring.teaching import made_up, near_copy
from tests.senders import ANN, BOB, NEWS, RuledSite, bounce_of, issues, sent_by

LIST = "List-Id: Birds <birds.example.org>\n"


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    return RuledSite(tmp_path_factory.mktemp("trained")).train(150).location


@pytest.fixture
def site(trained, tmp_path):
    shutil.copy(trained, tmp_path)
    return RuledSite(tmp_path)


def test_whoever_junks_three_issues_does_not_see_the_fourth(site):
    junked, later = issues("ham", 3), issues("ham", 5, start=6000)
    site.correct("spam", junked[:2], BOB)
    assert site.kinds(later, BOB) == {"ham"}
    site.correct("spam", junked[2:], BOB)
    assert (site.kinds(later, BOB), site.reasons(later, BOB)) == ({"spam"}, {"learnt-block"})
    assert site.kinds(later, ANN) == site.kinds(later) == site.kinds(made_up("ham", 30, 7000), BOB) == {"ham"}
    assert [(rule["sender"], rule["origin"]) for rule in site.rules()] == [(NEWS, "learnt")]


def test_one_slip_blocks_nobody(site):
    site.learn("spam", issues("ham", 19), "--user", BOB)
    assert site.kinds(issues("ham", 10, start=6000), BOB) == {"ham"}
    assert site.rules() == []


def test_one_rescue_lets_a_sender_in_for_that_user(site):
    first, *later = issues("spam", 5)
    site.correct("ham", [first], BOB)
    assert (site.reasons(later, BOB), site.kinds(later, ANN)) == ({"learnt-allow"}, {"spam"})


def test_a_user_can_change_their_mind_about_issues_that_are_much_alike(site):
    [first] = issues("spam", 1)
    site.correct("ham", [first], BOB)
    site.correct("spam", issues("spam", 3, start=6000), BOB)
    assert (site.kinds([first], BOB), site.kinds([near_copy(first)], BOB)) == ({"ham"}, {"spam"})
    site.correct("ham", issues("spam", 1, start=7000), BOB)
    assert site.kinds(issues("spam", 3, start=8000), BOB) == {"ham"}


def test_a_correction_holds_for_a_near_copy_from_anyone(site):
    [raw] = issues("ham", 1)
    site.correct("spam", [raw], BOB)
    copies = [raw, sent_by("other@example.org", near_copy(raw))]
    assert (site.kinds(copies, BOB), site.kinds(copies, ANN)) == ({"spam"}, {"ham"})
    assert (len(site.rules()), len(site.rules("--copies"))) == (0, 1)


def test_rescuing_mail_that_failed_dmarc_holds_for_its_copies_but_not_for_its_sender(site):
    rescued, later = issues("spam", 2, dmarc="fail")
    site.correct("ham", [rescued], BOB)
    assert site.check([rescued, near_copy(rescued), later], "--user", BOB) == ["ham", "ham", "spam"]


@pytest.mark.parametrize("text", ["", "Subject: Invoice 1234\n\nSee attached.\n"])
def test_a_message_that_says_next_to_nothing_has_copies_only_from_its_sender(site, text):
    junked, others = (f"From: {name}@example.org\n{text}".encode() for name in ("crook", "supplier"))
    site.correct("ham", [junked], BOB)
    site.correct("spam", [junked], BOB)
    assert (site.reasons([junked], BOB), site.reasons([others], BOB)) == ({"learnt-block"}, {"model"})


@pytest.mark.parametrize("dmarc", [None, "pass"])
def test_junking_one_forgery_of_a_kept_sender_flags_only_near_copies(site, dmarc):
    site.learn("ham", issues("ham", 5, dmarc=dmarc), "--user", BOB)
    [forgery] = issues("ham", 1, start=6000)
    site.correct("spam", [forgery], BOB)
    assert site.kinds(issues("ham", 20, start=7000, dmarc=dmarc), BOB) == {"ham"}
    assert site.kinds([near_copy(forgery)], BOB) == {"spam"}


@pytest.mark.parametrize("junker", [BOB, ""], ids=["user", "admin"])
@pytest.mark.parametrize(
    ("real", "forged"),
    [
        ({}, {"dmarc": "fail"}),
        ({"dmarc": "pass"}, {}),
        ({"through": "mx.shop.example"}, {"through": "dsl.crook.example"}),
    ],
)
def test_junking_many_forgeries_does_not_block_the_real_sender(site, junker, real, forged):
    site.learn("ham", issues("ham", 2, **real), "--user", BOB)
    site.correct("spam", issues("spam", 4, **forged), junker)
    assert site.reasons(issues("ham", 5, start=7000, **real), BOB) == {"model"}


def test_a_sender_whose_mail_is_still_kept_is_not_blocked(site):
    for junked, kept in zip(issues("spam", 4), issues("ham", 4), strict=True):
        site.correct("spam", [junked], BOB)
        site.correct("ham", [kept], BOB)
    assert site.rules() == []


def test_spam_in_a_users_own_name_does_not_block_them(site):
    site.correct("spam", issues("spam", 3, BOB), BOB)
    assert site.rules() == []


@pytest.mark.parametrize(("topic", "label"), [("ham", "spam"), ("spam", "ham")])
def test_numbered_addresses_are_different_people(site, topic, label):
    site.correct(label, issues(topic, 3, "83749201@big.example"), BOB)
    assert site.kinds(issues(topic, 3, "83749201@big.example", 6000), BOB) == {label}
    assert site.kinds(issues(topic, 3, "55500123@big.example", 6000), BOB) == {topic}


def test_a_list_that_numbers_its_sender_is_one_sender(site):
    *junked, fourth = (issues("ham", 1, f"n{n}@shop.example", 5000 + n, more=LIST)[0] for n in range(4))
    site.correct("spam", junked, BOB)
    assert site.reasons([fourth], BOB) == {"learnt-block"}


def posts(topic, **headers):
    return [
        issues(topic, 1, f"{name}@example.com", 5000 + n, more=LIST, **headers)[0]
        for n, name in enumerate("abcdefg")
    ]


def test_a_mailing_list_takes_five_occasions(site):
    *junked, later = posts("ham")
    site.correct("spam", junked[:4], BOB)
    assert site.reasons([later], BOB) == {"model"}
    site.correct("spam", junked[4:5], BOB)
    assert site.reasons([later], BOB) == {"learnt-block"}


def test_blocking_some_authors_on_a_list_leaves_the_others(site):
    for start, pest in (6000, "troll@example.com"), (7000, "bore@example.com"):
        site.correct("spam", issues("ham", 3, pest, start, more=LIST), BOB)
    assert (len(site.rules()), site.reasons(posts("ham"), BOB)) == (2, {"model"})


def test_a_spammers_own_signature_does_not_vouch_for_a_borrowed_list_id(site):
    *rescued, later = posts("spam", through="lists.example.org")
    site.correct("ham", rescued[:5], BOB)
    assert site.reasons([later], BOB) == {"learnt-allow"}
    assert site.kinds(posts("spam", through="mx.crook.example", dmarc="pass")[-1:], BOB) == {"spam"}


def test_a_rescue_outweighs_a_sure_verdict_only_for_mail_that_is_vouched_for(site):
    site.correct("ham", issues("spam", 1, through="mx.shop.example"), BOB)
    for kind, headers in [
        ("ham", {"through": "out.shop.example"}),
        ("ham", {"through": "mx.new.example", "dmarc": "pass"}),
        ("spam", {"through": "dsl.crook.example"}),
    ]:
        assert site.kinds(issues("spam", 3, start=6000, **headers), BOB) == {kind}


LONG_REPLY_TOS = "".join(f"Reply-To: {'x' * 900}@example.org\n" for _ in range(10))
FORGERIES = {
    "fails": {"dmarc": "fail"},
    "in capitals": {"dmarc": "FAIL"},
    "far into the header": {"dmarc": f"(a long comment{' and more' * 100}) fail"},
    "beside long headers": {"dmarc": "fail", "more": LONG_REPLY_TOS},
    "only in a comment": {"sender": f"<win@evil.example> (<{NEWS}>)"},
    "only in the name": {"sender": f'"{NEWS}" <win@evil.example>'},
    "one of two": {"sender": f"{NEWS}, win@evil.example"},
}


@pytest.mark.parametrize("typed", [False, True])
def test_a_forgery_does_not_get_a_welcome_senders_pass(site, typed):
    site.run("allow", NEWS) if typed else site.correct("ham", issues("spam", 1), BOB)
    assert site.kinds(issues("spam", 5, start=6000), BOB) == {"ham"}
    for name, headers in FORGERIES.items():
        assert site.kinds(issues("spam", 5, start=6000, **headers), BOB) == {"spam"}, name


def test_a_senders_own_authentication_results_are_ignored(site):
    site.correct("ham", issues("spam", 1, through="mx.shop.example"), BOB)
    claim = "Authentication-Results: {}; dmarc=pass header.from=shop.example\n"
    [raw] = issues("spam", 1, start=6000, through="dsl.crook.example")
    below = issues("spam", 1, start=6000, through="dsl.crook.example", more=claim.format("mx.example.test"))
    assert site.kinds([claim.format("mx.shop.example").encode() + raw, *below], BOB) == {"spam"}
    assert site.kinds([claim.format("mx.example.test").encode() + raw], BOB) == {"ham"}


def test_a_flood_of_personal_lessons_changes_no_score_of_anyone_else(site):
    site.correct("ham", issues("spam", 1), ANN)
    flood, others = made_up("ham", 300, 1000), made_up("ham", 100, 2000)
    before = site.check(flood[:50] + others, "--user", ANN, field="score")
    site.learn("spam", flood, "--user", BOB)
    assert site.check(flood[:50] + others, "--user", ANN, field="score") == before
    assert site.kinds(flood, BOB) == {"spam"}


@pytest.mark.parametrize("backscatter", [0, 30])
def test_a_bounce_is_judged_by_the_message_that_it_returns(site, backscatter):
    for start in range(0, backscatter, 10):
        site.learn("spam", [bounce_of(raw) for raw in made_up("spam", 10, 1000 + start)])
    assert "spam" not in site.kinds([bounce_of(raw) for raw in made_up("ham", 30, 2000)])
    assert site.kinds([bounce_of(raw) for raw in made_up("spam", 30, 2000)]) == {"spam"}
    assert site.rules() == []


def test_undoing_an_act_takes_its_rule_away_and_undoing_that_brings_it_back(site):
    site.correct("spam", issues("ham", 3), BOB)
    redo = site.run("undo", "last").stderr.split()[-1]
    assert (site.rules(), site.kinds(issues("ham", 3, start=6000), BOB)) == ([], {"ham"})
    site.run("undo", redo)
    assert site.ruled() == [("block", NEWS, BOB)]


def test_a_removed_rule_stays_away_with_its_copies_until_its_user_acts_again(site):
    junked = issues("ham", 4)
    site.correct("spam", junked[:3], BOB)
    site.run("rules", "--remove", site.rules()[0]["id"])
    site.run("allow", NEWS, "--user", ANN)
    site.run("forget", "--user", ANN)  # which rebuilds
    assert (site.rules("--copies"), site.kinds([near_copy(junked[0]), junked[3]], BOB)) == ([], {"ham"})
    site.correct("spam", junked[3:], BOB)
    assert site.ruled() == [("block", NEWS, BOB)]


def test_a_typed_rule_comes_before_any_learnt_one(site):
    junked = issues("ham", 3)
    site.correct("spam", junked, BOB)
    site.run("allow", "@shop.example")
    assert site.reasons(junked, BOB) == {"site-allow"}
