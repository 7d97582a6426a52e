# Each target does its own set-up. `demo`, `test` and `lint` work in .venv.
PYTHON ?= python3
BIN := .venv/bin
CHECK_PYTHON = $(PYTHON) -c 'import sys, importlib.util as u; sys.exit( \
	sys.version_info < (3, 11) and "needs Python 3.11 or later: make PYTHON=python3.11" or \
	not u.find_spec("ensurepip") and "needs venv: apt install python3-venv" or 0)'
CHECK_NO_PACKAGE = ! [ -e /usr/lib/nbmilter ] || { echo "the Debian package is installed: use apt" >&2; exit 1; }

.PHONY: demo test test-hosts lint deb install uninstall

demo: .venv/has-nbmilter
	@$(BIN)/nbmilter demo

test: .venv/has-test
	$(BIN)/pytest --ignore=tests/hosts

# As root, with mmdebstrap. It installs nbmilter on throw-away Debian 12 and 13 hosts, and not on this one.
HOSTS ?= /var/cache/nbmilter-hosts
test-hosts: .venv/has-test
	.ci/make-hosts $(HOSTS)
	NBMILTER_TEST_HOSTS=$(HOSTS) $(BIN)/pytest tests/hosts

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# The units cannot see a Python under /home or /root.
deb install: PYTHON = /usr/bin/python3

deb:
	@$(CHECK_PYTHON)
	packaging/make-deb

# As root. It starts nothing new. Run again, it upgrades, and restarts what was running.
install:
	@$(CHECK_PYTHON)
	@$(CHECK_NO_PACKAGE)
	umask 022 && $(PYTHON) -m venv /opt/nbmilter && /opt/nbmilter/bin/pip install --quiet '.$(EXTRAS)'
	ln -sf /opt/nbmilter/bin/nbmilter /usr/local/bin/nbmilter
	install -D -m 644 systemd/nbmilter.sysusers /etc/sysusers.d/nbmilter.conf
	systemd-sysusers nbmilter.conf
	install -d -m 700 -o nbmilter -g nbmilter /var/lib/nbmilter
	install -m 644 systemd/*.service systemd/*.timer systemd/*.socket /etc/systemd/system/
	if [ -d /run/systemd/system ]; then systemctl daemon-reload && systemctl try-restart 'nbmilter*.service'; fi

# As root. It takes back what `init` applied, and keeps /etc/nbmilter and /var/lib/nbmilter.
uninstall:
	@$(CHECK_NO_PACKAGE)
	PATH=/opt/nbmilter/bin:$$PATH packaging/prerm remove
	rm -rf /opt/nbmilter /usr/local/bin/nbmilter /etc/sysusers.d/nbmilter.conf
	rm -f $(addprefix /etc/systemd/system/,$(notdir $(wildcard systemd/*)))
	packaging/postrm remove

$(BIN)/pip:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv

.venv/has-nbmilter: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-test .venv/has-dev: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
