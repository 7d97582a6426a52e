"""`make install`, `make uninstall` and the Debian package."""

from tests.mail import demo_mbox

PIDS = "systemctl show --value --property MainPID nbmilter nbmilter-watch"
LEFT_OVER = "find /etc /opt /usr /var/lib /var/backups -iname '*nbmilter*' -not -path '/var/lib/systemd/*'"


def assert_restarts(host, upgrade):
    before = host.run(PIDS).split()
    host.run(upgrade)
    assert "0" not in before
    assert not {"0", *before}.intersection(host.run(PIDS).split())
    assert "is in alice's Junk" in host.run("nbmilter doctor --send-test alice")


def test_from_make_install_to_the_package_to_nothing(host_with_checkout):
    host = host_with_checkout
    host.run("apt-get install -y /srv/debs/dovecot-*.deb")
    stock_config = host.servers_config()
    host.run("make -C /srv/src install; nbmilter init --master-login --apply")
    host.run(
        "runuser -u nbmilter -- nbmilter learn spam -",
        input=demo_mbox("train-spam").read_text(errors="replace"),
    )
    spam = host.learnt_spam()
    assert spam > 0
    assert_restarts(host, "make -C /srv/src install")

    host.run("make -C /srv/src uninstall")
    assert host.servers_config() == stock_config
    assert not host.run("find /opt /usr/local /etc/systemd /etc/sysusers.d -name '*nbmilter*'")
    host.run("make -C /srv/src install; nbmilter init --apply")

    assert_restarts(host, "apt-get install -y /srv/nbmilter.deb")
    assert not (host / "opt/nbmilter").exists()
    assert host.run("systemctl show -P FragmentPath nbmilter").endswith(
        "/lib/systemd/system/nbmilter.service\n"
    )
    assert host.run("systemctl is-enabled nbmilter nbmilter-watch").split() == ["enabled", "enabled"]
    assert_restarts(host, "dpkg --install /srv/nbmilter.deb")
    assert host.learnt_spam() == spam
    assert "use apt" in host.run("make -C /srv/src install", status=2)

    host.run("apt-get remove -y nbmilter")
    assert host.servers_config() == stock_config
    host.send("alice", "No filter is missed.")
    assert (host / "var/lib/nbmilter/nbmilter.db").exists()
    host.run("apt-get purge -y nbmilter")
    assert host.run(LEFT_OVER) == ""


def test_the_package_has_what_the_filter_imports_and_starts_nothing(host):
    assert not host.attempt("systemctl is-active nbmilter || systemctl is-enabled nbmilter")
    everything = (
        "import importlib, milter, pkgutil, psycopg;"
        " [importlib.import_module(each.name) for each in pkgutil.walk_packages(milter.__path__, 'milter.')]"
    )
    host.run(f'/usr/lib/nbmilter/bin/python -c "{everything}"')
    assert not host.attempt("/usr/lib/nbmilter/bin/python -c 'import scipy'")
    host.run("runuser -u alice -- nbmilter demo")
    for page in ("config.example.toml", "docs/postfix.md"):
        assert (host / "usr/share/doc/nbmilter" / page).exists()

    host.run("nbmilter --db postgresql://filter:secret@localhost/mail init --setup postfix")
    readers = [
        host.attempt(f"runuser -u {user} cat /etc/nbmilter/config.toml") for user in ("nbmilter", "alice")
    ]
    assert readers == [True, False]
