"""The other servers. rspamd and SpamAssassin each have one worker and only their Bayes classifier.

No network check is loaded, and the benchmarks run them where there is only loopback.
"""

import http.client
import socket
import subprocess
import sys
from contextlib import closing, contextmanager
from typing import NamedTuple

from benchmarks.workload import teach
from tests.harness.programs import free_port, need, wait_until

RSPAMD_CONF = """
options {{
  filters = "";
  pidfile = "{folder}/pid";
  hs_cache_dir = "{folder}";
  disable_hyperscan = true;
  url_tld = "/usr/share/rspamd/effective_tld_names.dat";
  dns {{ nameserver = ["127.0.0.1:{nowhere}"]; }}
}}
logging {{ type = "file"; level = "error"; filename = "{folder}/log"; }}
actions {{ add_header = 4; reject = 100; }}
group "statistics" {{ symbols {{ BAYES_HAM {{ weight = -3; }} BAYES_SPAM {{ weight = 5; }} }} }}
classifier "bayes" {{
  backend = "redis";
  servers = "127.0.0.1:{redis}";
  new_schema = true;
  min_learns = 1;
  min_tokens = 11;
  tokenizer {{ name = "osb"; }}
  statfile {{ symbol = "BAYES_SPAM"; spam = true; }}
  statfile {{ symbol = "BAYES_HAM"; spam = false; }}
}}
worker "controller" {{ count = 1; bind_socket = "127.0.0.1:{controller}"; secure_ip = "127.0.0.1"; }}
worker "rspamd_proxy" {{
  count = 1;
  bind_socket = "127.0.0.1:{milter}";
  milter = true;
  upstream "local" {{ self_scan = true; default = true; }}
}}
"""
SPAMASSASSIN_RULES = """
body BAYES eval:check_bayes('0.9', '1.0')
score BAYES 10
tflags BAYES learn
bayes_path {folder}/bayes
bayes_file_mode 0777
bayes_auto_learn 0
bayes_auto_expire 0
bayes_min_spam_num 1
bayes_min_ham_num 1
add_header spam Flag _YESNOCAPS_
report_safe 0
dns_available no
"""
# Its own command would look up the host's name for each connection.
AIOSMTPD = """
import asyncio, sys, aiosmtpd.handlers, aiosmtpd.smtp
asyncio.set_event_loop(loop := asyncio.new_event_loop())
protocol = lambda: aiosmtpd.smtp.SMTP(aiosmtpd.handlers.Sink(), hostname="stock")
loop.run_until_complete(loop.create_server(protocol, "127.0.0.1", sys.argv[1]))
loop.run_forever()
"""


class Server(NamedTuple):
    port: int
    pids: list[int]  # these and their descendants do its work


@contextmanager
def _running(command, port):
    def listens():
        assert process.poll() is None, f"{command[0]} ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    with subprocess.Popen(map(str, command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as process:
        try:
            wait_until(listens, 60)
            yield process.pid
        finally:
            process.terminate()


@contextmanager
def rspamd(folder, training):
    """Its milter, once it has learnt `training`, a list of (label, path)."""
    ports = {name: free_port() for name in ("redis", "controller", "milter", "nowhere")}
    (folder / "rspamd.conf").write_text(RSPAMD_CONF.format(folder=folder, **ports))
    redis = [need("redis-server", "redis-server"), "--bind", "127.0.0.1", "--port", ports["redis"]]
    command = [need("rspamd", "rspamd"), "--no-fork", "--insecure", "-c", folder / "rspamd.conf"]
    with (
        _running([*redis, "--save", "", "--dir", folder], ports["redis"]) as redis_pid,
        _running([*command, f"--var=DBDIR={folder}"], ports["controller"]) as pid,
    ):
        for label, path in training:
            with closing(http.client.HTTPConnection("127.0.0.1", ports["controller"])) as controller:
                controller.request("POST", f"/learn{label}", path.read_bytes())
                controller.getresponse().read()
        yield Server(ports["milter"], [pid, redis_pid])


@contextmanager
def spamassassin(folder, training):
    """Its spamd, once it has learnt `training`."""
    rules, site, port = folder / "rules", folder / "site", free_port()
    for made in (rules, site, folder / "state"):
        made.mkdir()
    (folder / "state").chmod(0o777)
    (rules / "bayes.cf").write_text(SPAMASSASSIN_RULES.format(folder=folder / "state"))
    plugins = (f"loadplugin Mail::SpamAssassin::Plugin::{name}\n" for name in ("Check", "Bayes"))
    (site / "init.pre").write_text("".join(plugins))
    options = ["--local", f"--configpath={rules}", f"--siteconfigpath={site}"]
    learn = [need("sa-learn", "spamassassin"), *options, f"--prefspath={folder}/prefs"]
    teach(lambda label: [*learn, f"--{label}"], training)
    options += ["--nouser-config", "--username=nobody", "--syslog=null", f"--listen=127.0.0.1:{port}"]
    options += ["--max-children=1", "--max-conn-per-child=1000000"]
    with _running([need("spamd", "spamd", root=True), *options], port) as pid:
        yield Server(port, [pid])


@contextmanager
def aiosmtpd():
    """A stock one that discards the mail."""
    with _running([sys.executable, "-c", AIOSMTPD, port := free_port()], port) as pid:
        yield Server(port, [pid])


@contextmanager
def smtp_sink(*options):
    """Yields its address."""
    address = f"127.0.0.1:{(port := free_port())}"
    with _running([need("smtp-sink", "postfix", root=True), *options, "-u", "nobody", address, 1024], port):
        yield address
