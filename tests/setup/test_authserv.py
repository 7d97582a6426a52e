import pytest

from milter.setup.authserv import from_headers


def mail(count, results, domain=None):
    header = f"Authentication-Results: {results}\r\n" if results else ""
    return [f"{header}From: <a@{domain or number}.example>\r\n\r\n".encode() for number in range(count)]


@pytest.mark.parametrize(
    ("headers", "ids"),
    [
        (mail(9, "MX.example.org;\r\n spf=pass") + mail(1, "forged.example; spf=pass"), ["mx.example.org"]),
        (mail(5, "mx.example.org/4F2A1C 1 (Postfix); none"), ["mx.example.org"]),
        (mail(6, "forged.example; dmarc=pass") + mail(4, None), []),
        (mail(20, "list.example; dkim=pass", domain="list"), []),
        (mail(9, "spf=pass (sender IP is 192.0.2.1) smtp.mailfrom=a.example; dkim=none"), []),
        ([b"", b"\xff\0"], []),
        ([], []),
    ],
    ids=["usual", "queue id", "forwarded", "one sender", "no id", "rubbish", "empty"],
)
def test_an_id_is_believed_only_if_it_tops_nearly_all_mail_from_several_senders(headers, ids):
    assert from_headers(headers) == ids
