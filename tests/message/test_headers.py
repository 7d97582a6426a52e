import pytest

from milter.message.extract import extract


def kept(headers):
    return extract(headers.encode() + b"\n\n").headers.decode()


def test_headers_are_unfolded_and_decoded_one_a_line():
    written = (
        "FROM : =?utf-8?q?Zo=C3=AB=0Areceived:_x?=\n\t<zoe@example.net>\nSubject: apart\nX-Mailer: Mutt "
    )
    assert kept(written) == "from: Zoë received: x <zoe@example.net>\nx-mailer: Mutt"


def test_dates_verdicts_and_traces_of_delivery_are_left_out():
    written = (
        "X-Spam-Status: a\nX-Rspamd-Score: a\nX-Bogosity: a\nX-Virus-Scanned: a\nX-MS-Exchange-SCL: a\n"
        "Date: a\nResent-Date: a\nX-OriginalArrivalTime: a\nReturn-Path: a\nDelivered-To: a\nBcc: a\n"
        "X-Envelope-From: a\nContent-Length: a\nStatus: a\nX-Keywords: a\nX-Mozilla-Status: a\n"
        "X-Gmail-Labels: a\nARC-Seal: a\nTo: bob"
    )
    assert kept(written) == "to: bob"


def test_signatures_are_reduced_to_who_signed():
    written = f"DKIM-Signature: v=1; d=example.net; t=1798761600;\n b={'A' * 5000}"
    assert kept(written) == "dkim-signature: d=example.net"


@pytest.mark.parametrize(
    ("hop", "forms"),
    [
        (
            "helo.example host.example 192.0.2.1",
            [
                "from helo.example (host.example [192.0.2.1])",
                "from HELO.example (host.example [192.0.2.1])\n\t(using TLSv1.3)\n\tby mx (Postfix) id 4F",
                "from helo.example (root@host.example [192.0.2.1] (may be forged))\n\tby mx (8.17/8.17)",
                "from host.example ([192.0.2.1]:4025 helo=helo.example)\n\tby mx with esmtp (Exim 4.96)",
                "from host.example (HELO helo.example) (192.0.2.1) by mx with SMTP",
            ],
        ),
        (
            "helo.example unknown 192.0.2.1",
            [
                "from helo.example (unknown [192.0.2.1])",
                "from helo.example ([192.0.2.1])\n\tby mx (8.17/8.17)",
                "from [192.0.2.1] (helo=helo.example)\n\tby mx with esmtp (Exim 4.96)",
                "from [192.0.2.1] (port=4025 helo=helo.example)\n\tby mx with esmtp (Exim 4.96)",
            ],
        ),
        (
            "host.example host.example 2001:db8::1",
            [
                "from host.example (host.example [IPv6:2001:db8::1])",
                "from host.example ([2001:db8::1])\n\tby mx with esmtp (Exim 4.96)",
            ],
        ),
        ("[10.0.0.1] unknown 192.0.2.1", ["from [10.0.0.1] (unknown [192.0.2.1])"]),
    ],
)
def test_a_hop_reads_the_same_whichever_server_wrote_it(hop, forms):
    assert {kept(f"Received: {form}") for form in forms} == {f"received: {hop}"}


@pytest.mark.parametrize(
    "address",
    ["127.0.0.1", "10.1.2.3", "172.31.0.1", "192.168.0.1", "100.64.0.1", "IPv6:::1", "IPv6:fd00::1"],
)
def test_private_hops_are_left_out_whatever_they_call_themselves(address):
    assert kept(f"Received: from [192.0.2.1] (unknown [{address}]) by mx\nReceived: by mx id 4F") == ""


def test_our_subject_tag_is_left_out_of_replies_too():
    assert extract(b"Subject: Re: [SPAM] hello\n\n", "[SPAM]").subject.split() == [b"Re:", b"hello"]


def test_bulky_headers_do_not_crowd_out_the_sender():
    assert "from: ann" in kept(f"X-Pad: {'a' * 500}\n" * 50 + "From: ann").split("\n")
