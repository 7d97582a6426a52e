"""These tests install nbmilter on whole Debian hosts. `make test-hosts` makes the hosts and runs them."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.hosts.host import Host

CHECKOUT = Path(__file__).parents[2]


@pytest.fixture(scope="session", params=["bookworm", "trixie"])
def stock(request):
    if not (hosts := os.environ.get("NBMILTER_TEST_HOSTS")):
        pytest.skip("run `make test-hosts`, as root")
    return Path(hosts, request.param)


def copy_checkout(host):
    listing = ["git", "ls-files", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=CHECKOUT, text=True).splitlines():
        if (CHECKOUT / name).exists():
            (target := host / "srv/src" / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(CHECKOUT / name, target)


@pytest.fixture(scope="session")
def package(stock, tmp_path_factory):
    """The .deb, as someone without root builds it on that Debian."""
    with Host(stock) as builder:
        copy_checkout(builder)
        builder.run("mkdir -p /srv/src/dist; touch /srv/src/dist/nbmilter_0_all.deb")  # which has to go
        builder.run(
            "useradd -m builder; chown -R builder /srv/src; runuser -u builder -- make -C /srv/src deb"
        )
        (built,) = (builder / "srv/src/dist").glob("*.deb")
        return shutil.copy(built, tmp_path_factory.mktemp("deb"))


@pytest.fixture
def stock_host(stock, package):
    """Postfix and Dovecot as Debian sets them up, the user alice, and /srv/nbmilter.deb."""
    with Host(stock) as host:
        shutil.copy(package, host / "srv/nbmilter.deb")
        host.run("useradd -m alice; echo alice:wonderland | chpasswd")
        yield host


@pytest.fixture
def host(stock_host):
    """With the package installed."""
    stock_host.run("apt-get install -y /srv/nbmilter.deb /srv/debs/dovecot-*.deb")
    return stock_host


@pytest.fixture
def host_with_checkout(stock_host):
    copy_checkout(stock_host)
    return stock_host
