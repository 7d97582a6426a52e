"""As much mail as a benchmark needs, from TREC-style indexes."""

import itertools
import re

from milter.training.files import read_index


def corpus(indexes, count):
    """Labels and messages. If there are too few they are used again, under another subject and Message-ID."""
    listed = [entry for index in indexes for entry in read_index(index)]
    for number, (label, path) in zip(range(count), itertools.cycle(listed)):
        raw = re.sub(rb"\AFrom .*\n", b"", path.read_bytes())
        if number >= len(listed):
            raw, changed = re.subn(rb"(?im)^(subject:|message-id: *<)", rb"\g<1>%d" % number, raw, count=2)
            raw = raw if changed else b"Message-ID: <%d@example.org>\n%s" % (number, raw)
        yield label, raw
