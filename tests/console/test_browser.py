"""Chromium on the real console, beside a real daemon."""

import base64
import signal
import subprocess
import sys
from contextlib import contextmanager
from http.cookiejar import CookieJar
from urllib.request import HTTPCookieProcessor, ProxyHandler, build_opener

import pytest
from selenium.webdriver import ActionChains, Keys
from selenium.webdriver.common.by import By

from tests.console.browser import chromium, emulate
from tests.harness.daemon import Daemon
from tests.harness.milter_client import MilterClient
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import HAM, crlf, header, verdict_of
from tests.mail import demo_mail

SUBJECT = (
    """"><script>document.title='run'</script><img src=/picture onerror=alert(1)> {{7*7}} """ + "w" * 200
)
HOSTILE = (
    b'From: "<b id=planted>\xe2\x80\xaeBank" <x@example.net>\r\nSubject: =?utf-8?b?%b?=\r\n'
    b'Content-Type: text/html\r\n\r\n<img src="/picture"><a href="/link">Pay</a> &lt;i id=planted&gt;\r\n'
) % base64.b64encode(SUBJECT.encode())


@contextmanager
def running(command):
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.send_signal(signal.SIGTERM)
    assert process.returncode == 0


@pytest.fixture
def site(scratch, trained_db):
    """A signed-in browser, and a function that sends a message through the milter."""
    milter, port = free_port(), free_port()
    config = f'[history]\n[milter]\nlisten = "127.0.0.1:{milter}"\n[console]\nlisten = "127.0.0.1:{port}"'
    with (
        Daemon(scratch, config, trained_db, workers=2) as daemon,
        running([*daemon.command, "console"]) as console,
        chromium() as browser,
        MilterClient(milter) as client,
    ):
        assert "is ready" in console.stderr.readline()
        assert "token=" not in console.stderr.readline()
        browser.get(subprocess.check_output([*daemon.command, "console", "--link"], text=True).strip())
        yield browser, client.filter
        assert [entry for entry in browser.get_log("browser") if "401" not in entry["message"]] == []


def text(browser):
    return browser.find_element(By.TAG_NAME, "main").text


@contextmanager
def next_page(browser):
    browser.execute_script("window.left = true")
    yield
    wait_until(lambda: browser.execute_script("return !window.left && document.readyState == 'complete'"))


def press(browser, label):
    with next_page(browser):
        browser.find_element(By.XPATH, f'(//button|//a)[normalize-space()="{label}"]').click()


def type_keys(browser, *keys):
    ActionChains(browser).send_keys(*keys).perform()


def wait_for_history(browser, count):
    wait_until(lambda: press(browser, "History") or len(browser.find_elements(By.NAME, "id")) == count)


def test_finding_and_correcting_mail_changes_the_daemons_verdicts(site):
    browser, send = site
    assert "Ready, and filtering" in text(browser)
    spam = crlf(demo_mail("unseen-spam")[0])
    assert [verdict_of(send(raw)) == "spam" for raw in (spam, HAM, HOSTILE)][:2] == [True, False]
    wait_for_history(browser, 3)

    with next_page(browser):
        type_keys(browser, "/", "PRIZE", Keys.ENTER)
    with next_page(browser):
        type_keys(browser, "j", Keys.ENTER)
    assert "Decided by the model" in text(browser)
    assert browser.find_elements(By.CSS_SELECTOR, ".text mark.spam")
    press(browser, "Not spam")
    assert "The admin called it good mail" in text(browser)
    wait_until(lambda: verdict_of(send(spam)) == "ham")
    press(browser, "Undo")
    wait_until(lambda: verdict_of(send(spam)) == "spam")

    press(browser, "History")
    browser.find_element(By.ID, "select-all").click()
    press(browser, "Block sender")
    assert "Blocked 3 senders for alice@example.test" in text(browser)
    wait_until(lambda: header(send(HAM), "X-Spam-Reason") == "user-block")
    press(browser, "Rules")
    with next_page(browser):
        browser.find_element(By.CSS_SELECTOR, '[aria-label="Remove the rule on bob@example.org"]').click()
    wait_until(lambda: header(send(HAM), "X-Spam-Reason") == "model")

    press(browser, "Sign out")
    assert "You are not signed in" in text(browser)


def test_hostile_mail_stays_text_and_fits_a_phone(site):
    browser, send = site
    send(HOSTILE, recipients=(b'<"<u id=planted>"@example.test>',))
    emulate(browser, width=360, dark=True)
    wait_for_history(browser, 1)
    base = browser.current_url.removesuffix("/history")
    browser.get(f"{base}/history/1")
    assert browser.find_element(By.TAG_NAME, "h1").text == SUBJECT
    assert "<b id=planted>" in text(browser)
    assert "\u202e" not in browser.page_source
    press(browser, "Spam")
    press(browser, "Block sender")
    for page in ("/", "/history", "/history/1", "/review", "/review/runs/3", "/rules", "/users"):
        browser.get(base + page)
        assert not browser.find_elements(By.CSS_SELECTOR, '#planted, main script, main img, a[href="/link"]')
        assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth"), page
        assert all(each.size["width"] > 200 for each in browser.find_elements(By.CSS_SELECTOR, ".subject a"))


def test_the_demo_serves_until_it_is_stopped_and_leaves_nothing(tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    get = build_opener(ProxyHandler({}), HTTPCookieProcessor(CookieJar())).open
    with running([sys.executable, "-m", "milter", "demo", "--console"]) as demo:
        assert b"Mail by day" in get(demo.stdout.readline().strip()).read()
        assert list(tmp_path.iterdir())
    assert not list(tmp_path.iterdir())
