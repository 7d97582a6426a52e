# Each target does its own set-up. All but `install` work in .venv.
PYTHON ?= python3
BIN := .venv/bin
CHECK_PYTHON = $(PYTHON) -c 'import sys, importlib.util as u; sys.exit( \
	sys.version_info < (3, 11) and "needs Python 3.11 or later: make PYTHON=python3.11" or \
	not u.find_spec("ensurepip") and "needs venv: apt install python3-venv" or 0)'

.PHONY: demo test lint install

demo: .venv/has-nbmilter
	@$(BIN)/nbmilter demo

test: .venv/has-test
	$(BIN)/pytest

lint: .venv/has-dev
	$(BIN)/ruff check .
	$(BIN)/ruff format --check .
	$(BIN)/mypy
	$(BIN)/lint-imports

# As root. It starts nothing, and can be run again to upgrade. The units cannot see a Python under /home or /root.
install: PYTHON = /usr/bin/python3
install:
	@$(CHECK_PYTHON)
	umask 022 && $(PYTHON) -m venv /opt/nbmilter && /opt/nbmilter/bin/pip install --quiet '.$(EXTRAS)'
	ln -sf /opt/nbmilter/bin/nbmilter /usr/local/bin/nbmilter
	install -D -m 644 systemd/nbmilter.sysusers /etc/sysusers.d/nbmilter.conf
	systemd-sysusers nbmilter.conf
	install -d -m 700 -o nbmilter -g nbmilter /var/lib/nbmilter
	install -m 644 systemd/*.service systemd/*.timer systemd/*.socket /etc/systemd/system/
	if [ -d /run/systemd/system ]; then systemctl daemon-reload; fi

$(BIN)/pip:
	@$(CHECK_PYTHON)
	$(PYTHON) -m venv .venv

.venv/has-nbmilter: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable .
	@touch $@

.venv/has-test .venv/has-dev: .venv/has-%: pyproject.toml | $(BIN)/pip
	$(BIN)/pip install --quiet --editable '.[$*]'
	@touch $@
