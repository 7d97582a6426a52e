"""Commands pass as written, and each gets the next hop's own answer."""

import pytest

from milter.config import Limits
from tests.harness.next_hop import EVERYTHING
from tests.harness.programs import free_port, wait_until
from tests.harness.wire import stuffed
from tests.servers.proxy.rig import MESSAGE

DOVECOT = ("8BITMIME", "CHUNKING", "ENHANCEDSTATUSCODES", "PIPELINING", "STARTTLS")


def offers(client):
    return [line[4:].decode() for line in client.offers.split(b"\r\n")[1:]]


@pytest.mark.parametrize(
    ("sender", "recipient"),
    [
        (b"<> RET=HDRS ENVID=Ab+2Bc AUTH=<>", b"<A@X.test> NOTIFY=Success,delay ORCPT=rfc822;Al@X.test"),
        (b'<"ab"@x.test> BODY=8BITMIME size=20', b'<"a b> RET=x"@x.test>'),
        (b" a(c)@x.test. MT-PRIORITY=1", b"<@relay.test:=?utf-8?q?a?=@x.test>"),
        ("<jörg@bücher.test> SMTPUTF8".encode(), "<用户@x.test>".encode()),
        (b"<caf\xe9@x.test>", b'<"unclosed@x.test>'),
        (b"<s@x.test>", b"<a@x.test> ORCPT=rfc822;" + b"a" * 1000),
    ],
)
def test_addresses_and_parameters_pass_as_written(proxy, sender, recipient):
    rig = proxy()
    commands = [b"MAIL FROM:" + sender, b"RCPT TO:" + recipient]
    assert rig.connect().say(*commands) == [b"250 2.1.0 Sender ok", b"250 2.1.5 Recipient ok"]
    assert rig.hop.commands == [b"EHLO mx.test", *commands]


def test_parameters_of_extensions_that_the_next_hop_lacks_are_left_out(proxy):
    rig = proxy(extensions=DOVECOT)
    rig.connect().say(
        b'MAIL FROM:<"s SIZE=1"@x.test> size=9 BODY=8BITMIME RET=FULL AUTH=<> SMTPUTF8 ENVID=a OTHER=Kept',
        b"RCPT TO: a@x.test NOTIFY=NEVER ORCPT=rfc822;a@x.test",
    )
    assert rig.hop.commands[1:] == [
        b'MAIL FROM:<"s SIZE=1"@x.test> BODY=8BITMIME OTHER=Kept',
        b"RCPT TO: a@x.test",
    ]


def test_a_next_hop_without_smtputf8_refuses_the_address_before_the_mail_is_accepted(proxy):
    rig = proxy(extensions=DOVECOT, script=lambda line: None if line.isascii() else b"553 5.6.7 ASCII only")
    codes = rig.connect().codes(b"MAIL FROM:<> SMTPUTF8", "RCPT TO:<jörg@x.test>".encode(), b"DATA")
    assert codes == [250, 553, 503]


def test_we_offer_what_the_next_hop_can_carry_and_the_smaller_size_limit(proxy):
    xforward = "XFORWARD NAME ADDR PORT PROTO HELO IDENT SOURCE"
    assert offers(proxy(extensions=(*DOVECOT, "size 5000")).connect()) == [
        *("PIPELINING", "SIZE 5000", "8BITMIME", "ENHANCEDSTATUSCODES", xforward)
    ]
    assert offers(proxy(settings={"limits": Limits(message_mb=1)}).connect()) == [
        *("PIPELINING", "SIZE 1048576", "8BITMIME", "SMTPUTF8", "DSN", "ENHANCEDSTATUSCODES", xforward)
    ]


def test_while_the_next_hop_is_down_we_offer_everything_so_that_nothing_bounces(proxy):
    assert {"SMTPUTF8", "8BITMIME", "DSN"} < set(offers(proxy(relay=f"127.0.0.1:{free_port()}").connect()))


def test_a_next_hop_that_knows_only_helo_gets_the_mail(proxy):
    rig = proxy(script=lambda line: b"502 What?" if line.startswith(b"EHLO") else None)
    client = rig.connect(greet=False)
    assert client.codes(b"HELO old.test") == [250]
    assert client.send(sender=b"<s@x.test> SIZE=30").startswith(b"250")
    assert rig.hop.commands[:3] == [b"EHLO old.test", b"HELO old.test", b"MAIL FROM:<s@x.test>"]


@pytest.mark.parametrize(
    ("offered", "passed"),
    [
        (EVERYTHING, [b"XFORWARD NAME=Far.test ADDR=192.0.2.1 IDENT=4Ab"]),
        (["XFORWARD ADDR"], [b"XFORWARD ADDR=192.0.2.1"]),
        (DOVECOT, []),
    ],
)
def test_xforward_passes_as_far_as_the_next_hop_knows_it_and_for_one_message(proxy, offered, passed):
    rig = proxy(extensions=offered)
    client = rig.connect()
    assert client.codes(b"XFORWARD NAME=Far.test ADDR=192.0.2.1", b"XFORWARD ident=4Ab") == [250, 250]
    client.send()
    client.send()
    transaction = [b"MAIL FROM:<s@x.test>", b"RCPT TO:<a@x.test>", b"DATA"]
    assert rig.hop.commands[1:] == passed + transaction * 2


def test_long_xforward_attributes_are_split_and_their_refusal_does_not_hold_up_mail(proxy):
    rig = proxy(script=lambda line: b"501 Too long" if line.startswith(b"XFORWARD") else None)
    client = rig.connect()
    attributes = [b"XFORWARD NAME=" + b"n" * 255, b"XFORWARD HELO=" + b"h" * 255]
    client.say(*attributes)
    assert client.send().startswith(b"250")
    assert rig.hop.commands[1:3] == attributes


@pytest.mark.parametrize("extensions", [EVERYTHING, ()])
def test_pipelined_recipients_each_get_the_next_hops_answer_in_order(proxy, extensions):
    refusal = b"550-5.1.1 No such user\r\n550 5.1.1 See the \xc3\xa9 directory"
    rig = proxy(extensions=extensions, script=lambda line: refusal if b"<b@" in line else None)
    client = rig.connect()
    a, b, c = (b"RCPT TO:<%b@x.test>" % name for name in (b"a", b"b", b"c"))
    replies = client.say(b"MAIL FROM:<>", a, b, b"NOOP", c, b"DATA")
    assert [reply[:3] for reply in replies] == [b"250", b"250", b"550", b"250", b"250", b"354"]
    assert replies[2] == refusal
    client.socket.sendall(stuffed(MESSAGE) + b"MAIL FROM:<next@x.test>\r\nQUIT\r\n")
    assert [client.reply()[:9] for _ in range(4)] == [b"250 2.0.0", b"250 2.1.0", b"221 2.0.0", b""]
    assert [mail.recipients for mail in rig.hop.deliveries] == [[a, c]]


@pytest.mark.parametrize("reset", [b"RSET", b"EHLO again.test"])
def test_recipients_do_not_outlive_a_reset(proxy, reset):
    rig = proxy()
    client = rig.connect()
    assert client.codes(b"MAIL FROM:<>", b"RCPT TO:<old@x.test>", reset, b"DATA") == [250, 250, 250, 503]
    client.send()
    assert [mail.recipients for mail in rig.hop.deliveries] == [[b"RCPT TO:<a@x.test>"]]
    client.say(b"QUIT")
    wait_until(lambda: rig.hop.commands[-1] == b"QUIT")


def test_commands_out_of_order_or_malformed_are_refused_here(proxy):
    rig = proxy()
    client = rig.connect(greet=False)
    assert client.codes(b"MAIL FROM:<>", b"EHLO", b"LHLO a", b"EHLO a") == [503, 501, 500, 250]
    assert client.codes(b"RCPT TO:<a>", b"DATA", b"MAIL", b"XFORWARD USER=root") == [503, 503, 501, 501]
    assert client.codes(b"MAIL FROM:<a>\rRCPT TO:<b>", b"MAIL FROM:<%b>" % (b"a" * 200_000)) == [501, 500]
    assert client.codes(b"XCLIENT ADDR=192.0.2.1", b"STARTTLS", b"VRFY a", b"HELP") == [500, 500, 252, 250]
    assert client.codes(b"MAIL FROM:<>", b"MAIL FROM:<>", b"XFORWARD ADDR=1", b"DATA") == [250, 503, 503, 503]
    assert rig.hop.commands == [b"EHLO a", b"MAIL FROM:<>"]
