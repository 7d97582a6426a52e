"""Mail that real SpamAssassin has wrapped, and that real Dovecot has compressed, reads as its original."""

import random
import subprocess
from email.message import EmailMessage

import pytest

from milter.imap.download import download
from milter.message.unwrapping import unwrap
from milter.training.files import messages
from tests.harness.dovecot import Dovecot
from tests.harness.programs import need
from tests.mail import as_mbox, demo_mail
from tests.saved_mail import as_learnt
from tests.site import Site, mail

REWRITE = ["rewrite_header Subject ***SPAM(_SCORE_)***", "rewrite_header To spam"]
FOLDED = b"From: ann@example.net\nTo:\n bo@example.org\nSubject: Two\n\tlines\n\nFolded headers.\n"
NO_SUBJECT = b"From: ann@example.net\n\nNothing above but the sender.\n"


def flagged_by_spamassassin(raws, folder, *settings):
    """An mbox in which every message is spam. One rule says so, and no network can be reached."""
    program = need("spamassassin", package="spamassassin", root=True)
    (rules := folder / "rules").mkdir(exist_ok=True)
    (rules / "check.pre").write_text("loadplugin Mail::SpamAssassin::Plugin::Check\n")
    lines = ["full ANY /./", "score ANY 9", "use_bayes 0", "report It is spam: _PREVIEW_", *settings]
    (rules / "local.cf").write_text("\n".join([*lines, "add_header spam Flag _YESNOCAPS_", ""]))
    (folder / "in.mbox").write_bytes(as_mbox(raws))
    options = ["--local", "--nocreate-prefs", "--configpath", rules, "--siteconfigpath", rules, "--mbox"]
    command = ["unshare", "--net", program, *options, folder / "in.mbox"]
    done = subprocess.run(command, env={"HOME": str(folder), "PATH": "/usr/bin:/bin"}, capture_output=True)
    assert done.stdout.count(b"\nX-Spam-Flag: YES") >= len(raws), done.stderr
    (folder / "Junk").write_bytes(done.stdout)
    return folder / "Junk"


def readings(raws):
    """SpamAssassin writes an mbox's messages in any order."""
    return {as_learnt(raw) for raw in raws}


def learnt_from(path):
    return readings(raw for _, raw in messages([path]))


def split(mbox):
    """Without unwrapping."""
    return mbox.read_bytes().split(as_mbox([b""])[:-1])[1:]


@pytest.mark.parametrize("report_safe", [0, 1, 2])
def test_what_spamassassin_flagged_reads_as_the_original(tmp_path, report_safe):
    originals = [FOLDED, *demo_mail("unseen-spam")]
    junk = flagged_by_spamassassin(originals, tmp_path, f"report_safe {report_safe}", *REWRITE)
    assert readings(split(junk)).isdisjoint(readings(originals))
    assert learnt_from(junk) == readings(originals)


def test_mail_that_passed_spamassassin_three_times_reads_as_the_original(tmp_path):
    originals = raws = [NO_SUBJECT, *demo_mail("unseen-spam")[:3]]
    for report_safe in (0, 2, 1):
        raws = split(flagged_by_spamassassin(raws, tmp_path, f"report_safe {report_safe}", *REWRITE))
    assert learnt_from(tmp_path / "Junk") == readings(originals)


@pytest.mark.parametrize("report_safe", [1, 2])
def test_a_large_wrapped_message_is_its_original_over_imap(dovecot, tmp_path, report_safe):
    original = EmailMessage()
    original["Subject"] = "Invoices"
    original.set_content("Both are attached.")
    for seed in range(2):
        original.add_attachment(random.Random(seed).randbytes(2_000_000), "application", "pdf")
    [wrapper] = split(flagged_by_spamassassin([original.as_bytes()], tmp_path, f"report_safe {report_safe}"))
    with dovecot.login(f"wrapped{report_safe}") as client:
        client.append("Junk", wrapper)
        client.select_folder("Junk", readonly=True)
        [[copy]] = download(client, client.search())
    assert as_learnt(unwrap(copy.raw)) == as_learnt(original.as_bytes())


def saved_by_dovecot(dovecot, user, raws):
    with dovecot.login(user) as client:
        for raw in raws:
            client.append("Junk", raw)
    return dovecot.folder / "mail" / user


@pytest.mark.parametrize(("method", "magic"), [("gz", b"\x1f\x8b"), ("bz2", b"BZ"), ("zstd", b"\x28\xb5")])
def test_a_wrapped_and_compressed_junk_folder_trains_the_same_filter(tmp_path, method, magic):
    wrappers = split(flagged_by_spamassassin(mail("spam", 30), tmp_path, *REWRITE))
    plain, site = Site(tmp_path / "plain.db").train(30), Site(tmp_path / "saved.db")
    with Dovecot(extra=f"mail_plugins = zlib\nplugin {{\n  zlib_save = {method}\n}}") as dovecot:
        junk = saved_by_dovecot(dovecot, "ann", wrappers) / "Maildir/.Junk"
        assert {file.read_bytes()[:2] for file in junk.glob("*/*.M*")} == {magic}
        site.run("learn", "spam", junk)
    site.learn("ham", mail("ham", 30))
    for each in (plain, site):
        each.run("rebuild")
    assert site.counts() == (30, 30)
    assert site.scores() == plain.scores()


@pytest.mark.parametrize(
    ("config", "kind"),
    [
        ("mail_location = sdbox:~/dbox", "in Dovecot's dbox format"),
        ("mail_location = mdbox:~/dbox", "in Dovecot's dbox format"),
        ("mail_plugins = zlib\nplugin {{\n  zlib_save = lz4\n}}", "compressed with LZ4"),
        (
            "mail_plugins = mail_crypt\nplugin {{\n  mail_crypt_save_version = 2\n"
            "  mail_crypt_global_public_key = <{folder}/public.pem\n"
            "  mail_crypt_global_private_key = <{folder}/private.pem\n}}",
            "encrypted by Dovecot",
        ),
    ],
    ids=["sdbox", "mdbox", "lz4", "encrypted"],
)
def test_what_only_dovecot_can_read_is_refused_by_name_as_are_its_own_files(scratch, config, kind):
    for command in (
        "openssl genpkey -algorithm EC -pkeyopt ec_paramgen_curve:P-256 -out private.pem",
        "openssl pkey -in private.pem -pubout -out public.pem",
    ):
        subprocess.run(command.split(), cwd=scratch, check=True)
    with Dovecot(extra=config.format(folder=scratch)) as dovecot:
        home, problems = saved_by_dovecot(dovecot, "ann", mail("spam", 1)), []
        assert not list(messages([path for path in home.rglob("*") if path.is_file()], problems.append))
    assert sum(kind in problem for problem in problems) == 1
