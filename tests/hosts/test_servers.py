"""The tests of tests/integration, on Debian 13's Postfix, Dovecot and Python. `make test` has Debian 12's."""

import pytest

FILES = ["main_job", "proxy_dovecot", "proxy_postfix", "delivered_copy", "setup", "retrain", "watch"]


@pytest.mark.parametrize("stock", ["trixie"], indirect=True)
def test_the_servers_of_debian_13_pass(host_with_checkout):
    host = host_with_checkout
    host.run("apt-get install -y /srv/debs/dovecot-*.deb; make -C /srv/src .venv/has-test")
    files = " ".join(f"tests/integration/test_{name}.py" for name in FILES)
    host.run(f"cd /srv/src; CI=true .venv/bin/pytest --quiet --tb=short {files}")
