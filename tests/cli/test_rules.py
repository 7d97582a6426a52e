"""`allow`, `block` and `rules`."""

import pytest

from tests.harness.cli import run_cli
from tests.mail import demo_mail
from tests.senders import ANN, BOB, NEWS, RuledSite, issues, sent_by

LOCAL_CF = """\
required_score 5.0
ifplugin Mail::SpamAssassin::Plugin::Shortcircuit
describe MINE Mail from someone@example.org
endif
welcomelist_from  Ann@Example.org *@supplier.example  # and their café
\twhitelist_from\t*.partner.example gone@example.org
#welcomelist_from off@example.org
unwelcomelist_from gone@example.org
welcomelist_auth *@bank.example
blocklist_from *@*.crook.example
"""


@pytest.fixture
def site(tmp_path):
    return RuledSite(tmp_path)


def letter(sender=NEWS, **headers):
    return issues("ham", 1, sender, **headers)


def test_typed_rules_hold_on_an_untrained_site(site):
    site.run("block", "@Shop.example")
    site.run("allow", "<Friend@shop.example>")
    assert (site.kinds(letter()), site.kinds(letter("friend@shop.example"))) == ({"spam"}, {"ham"})
    assert site.kinds(letter("a@mail.shop.example")) == {"spam"}
    assert site.kinds(letter("a@myshop.example") + letter("a@shop.example.org")) == {"untrained"}


def test_a_rule_for_a_user_who_may_be_misspelt_gets_a_warning(site):
    site.learn("ham", letter(), "--user", ANN)
    assert "check the name" not in site.run("block", NEWS, "--user", ANN.upper()).stderr
    assert "check the name" in site.run("block", NEWS, "--user", "anne@example.test").stderr


def test_a_user_comes_before_the_site_and_an_address_before_its_domain(site):
    site.run("block", NEWS)
    site.run("allow", "@example", "--user", "Bob+x@Example.test")
    site.run("allow", "@shop.example")
    assert (site.reasons(letter(), BOB), site.reasons(letter(), ANN)) == ({"user-allow"}, {"site-block"})
    site.run("block", "@shop.example", "--user", BOB)
    assert site.reasons(letter("sales@shop.example"), BOB) == {"user-block"}
    assert site.reasons(letter("sales@shop.example"), ANN) == {"site-allow"}


def test_a_failed_dmarc_check_or_a_second_from_cancels_an_allow_and_never_a_block(site):
    dodges = letter(dmarc="fail") + letter(more="From: other@example.org\n")
    site.run("allow", NEWS)
    assert site.reasons(dodges) == {"model"}
    site.run("block", NEWS)
    assert site.reasons(dodges) == {"site-block"}
    assert site.ruled() == [("block", NEWS, "")]


def test_an_allow_holds_for_a_promotion_and_says_so(trained_db, site):
    promotion = [sent_by(NEWS, demo_mail("train-spam")[0].partition(b"From:")[2])]
    assert site.kinds(promotion) == {"spam"}
    site.run("allow", "@shop.example")
    assert (site.kinds(promotion), site.reasons(promotion)) == ({"ham"}, {"site-allow"})
    assert "because the site's rule allows @shop.example" in site.run("explain", "-", raws=promotion).stdout
    site.run("rules", "--remove", site.rules()[0]["id"])
    assert (site.kinds(promotion), site.rules()) == ({"spam"}, [])


def test_a_rule_holds_for_mail_to_an_alias(tmp_path, nbmilter):
    (tmp_path / "virtual").write_text(f"sales@example.test {BOB}\nteam@example.test {ANN}, {BOB}\n")
    site = RuledSite(tmp_path, 'alias_files = ["virtual"]')
    site.run("block", NEWS, "--user", BOB)
    assert site.reasons(letter(), "sales@example.test") == {"user-block"}
    refused = nbmilter("--config", site.config, "block", NEWS, "--user", "team@example.test")
    assert f"name one of its users: {ANN}, {BOB}" in refused.stderr


def test_an_international_domain_is_one_however_it_is_spelt(site):
    site.run("block", "@Bücher.example")
    assert site.kinds(letter("a@xn--bcher-kva.example") + letter("a@bücher.example")) == {"spam"}


@pytest.mark.parametrize(
    "sender",
    ["shop.example", "", "@", "a@", "*", "*@*", "news*@shop.example", "a b@c.example", "a@b@c", "@a..b",
     "Ann <ann@example.org>", "@" + "a." * 8 + "example", "/no/such/file.cf"],
)  # fmt: skip
def test_a_malformed_sender_is_named_and_nothing_is_added(site, nbmilter, sender):
    result = nbmilter("allow", NEWS, sender)
    assert (result.exit_code, f'"{sender}"' in result.stderr, site.rules()) == (1, True, [])


@pytest.mark.parametrize(
    ("content", "named"),
    [
        (b"a@example.org\nAnn <ann@example.org>", 'line 2: "Ann"'),
        (b"a@example.org\nlocalhost", 'line 2: "localhost"'),
        (b"welcomelist_from a@example.org ?@b.example", 'line 1: "?@b.example"'),
        (b"welcomelist_from", 'line 1: "welcomelist_from"'),
        (b"caf\xe9\x1b@example.org", 'line 1: "caf'),
        ("a@example.org".encode("utf-16"), "save it as UTF-8"),
        (b"# nothing\n", "no sender to allow"),
    ],
)
def test_a_malformed_file_is_named_with_its_line_and_nothing_is_added(site, nbmilter, content, named):
    result = nbmilter("allow", "-", input=content)
    assert (result.exit_code, named in result.stderr, site.rules()) == (1, True, [])
    assert result.stderr.strip().isprintable()


@pytest.mark.parametrize(
    "saved", [LOCAL_CF.encode("latin-1"), LOCAL_CF.replace("\n", "\r\n").encode("utf-8-sig")]
)
def test_a_spamassassin_config_is_read(site, tmp_path, saved):
    (file := tmp_path / "local.cf").write_bytes(saved)
    assert "line 9: welcomelist_auth has no equal" in site.run("allow", file).stderr
    site.run("block", file)
    assert [rule[:2] for rule in site.ruled()] == [
        ("allow", "ann@example.org"),
        ("allow", "@supplier.example"),
        ("allow", "@partner.example"),
        ("block", "@crook.example"),
    ]


def test_a_list_may_have_several_senders_on_a_line(site, nbmilter):
    nbmilter("block", "-", input="a@example.org, @b.example\n\n c@example.org d@example.org # both\n")
    assert len(site.rules()) == 4


def test_an_address_is_not_taken_for_the_mailbox_of_that_name(site, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / NEWS).write_text("other@example.org\n")
    site.run("allow", NEWS)
    assert site.ruled() == [("allow", NEWS, "")]


def test_rules_are_listed_by_user_and_an_id_is_never_given_out_twice(site, nbmilter):
    site.run("allow", NEWS)
    site.run("block", NEWS, "--user", BOB)
    assert site.ruled("--user", BOB) == [("block", NEWS, BOB)]
    assert "(site)" in site.run("rules").stdout
    site.run("rules", "--remove", 2)
    site.run("block", NEWS, "--user", ANN)
    assert [rule["id"] for rule in site.rules()] == [1, 3]
    assert "there is no rule 2" in nbmilter("rules", "--remove", 2).stderr


def test_rules_are_in_a_backup(site, tmp_path, location):
    site.run("block", NEWS, "--user", BOB)
    site.run("backup", tmp_path / "backup")
    assert run_cli(location, "restore", tmp_path / "backup").exit_code == 0
    assert run_cli(location, "rules", "--json").stdout == site.run("rules", "--json").stdout != ""
    assert "user-block" in run_cli(location, "check", "--json", "--user", BOB, "-", input=letter()[0]).stdout
    assert run_cli(location, "allow", NEWS).exit_code == 0


@pytest.mark.parametrize("has_labels", [False, True])
def test_forgetting_a_user_leaves_no_trace_of_their_rules(trained_db, site, has_labels):
    site.run("block", "@kept.example", "--user", ANN)
    site.run("allow", "secret@typed.example", "--user", BOB)
    if has_labels:
        site.correct("spam", issues("spam", 3, "secret@learnt.example"), BOB)
        site.correct("spam", issues("spam", 3, "secret@removed.example", start=6000), BOB)
        assert len(site.rules()) == 4
        site.run("rules", "--remove", site.rules()[-1]["id"])
    site.run("forget", "--user", BOB)
    assert site.ruled("--copies") == [("block", "@kept.example", ANN)]
    stored = b"".join(file.read_bytes() for file in trained_db.parent.glob("nbmilter.db*"))
    assert (b"kept.example" in stored, b"secret@" in stored, BOB.encode() in stored) == (True, False, False)
