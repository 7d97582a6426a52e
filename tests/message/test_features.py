import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from milter.message.extract import Extract, extract
from milter.message.features import BATCH, BITS, FIELDS, STAGE_ENDS, WORDS, features, occurrences

texts = st.text(st.sampled_from("aB7 \n.$éЖế中😀\0") | st.characters(codec="utf-8"), max_size=60).map(
    str.encode
)
extracts = st.builds(Extract, *[texts] * 7)


def slots(field=None, **parts):
    found = features([Extract(**parts)]).samples.slots.tolist()
    return {slot for slot in found if field in (None, FIELDS[slot >> BITS])}


def named(field, **parts):
    return {each.token for each in occurrences(Extract(**parts)) if FIELDS[each.slot >> BITS] == field}


def words_by_pattern(text):
    alone = "\u0800-\u0fff\u2000-\U0010ffff"
    return re.findall(f"[{alone}]|[0-9A-Za-z\x80-\u07ff\u1000-\u1fff]+|[!-/:-@\\[-`{{-\x7f]+", text)


@given(st.text("abc .,$\n中文éжế😀", max_size=12))
def test_words_and_pairs_are_those_that_a_pattern_finds(text):
    words = words_by_pattern(text)
    found = {token.replace(" ", "") for token in named("words", text=text.encode())}
    assert found <= {*words, *map(str.__add__, words, words[1:])}
    assert {word for word in words if len(word.encode()) < 8} <= found


@given(extracts)
def test_slots_are_distinct_in_every_field_and_named_but_for_the_constant_ones(message):
    found = features([message]).samples
    assert len(set(found.slots)) == len(found.slots)
    assert (found.slots >> BITS).tolist() == np.arange(len(FIELDS)).repeat(
        found.lengths[0].sum(axis=1)
    ).tolist()
    assert found.lengths[0, :, 0].all()
    assert set(found.slots.tolist()) - {each.slot for each in occurrences(message)} <= slots()


@given(st.lists(extracts, max_size=4), st.sampled_from([0, BATCH - 2]))
def test_features_are_the_same_alone_and_in_a_batch(messages, others):
    samples, fingerprints = features([Extract(text=b"other")] * others + messages)
    for at, message in enumerate(messages, others):
        alone, batched = features([message]), samples[at : at + 1]
        assert alone.samples.slots.tolist() == batched.slots.tolist()
        assert alone.samples.lengths.tolist() == batched.lengths.tolist()
        assert alone.fingerprints[0].tolist() == fingerprints[at].tolist()


def test_a_word_belongs_to_the_stage_in_which_it_first_stands():
    text = b"early".ljust(STAGE_ENDS[2]) + b"late early"
    constant = features([Extract()]).samples.lengths[0, WORDS]
    lengths = features([Extract(text=text)]).samples.lengths[0, WORDS] - constant
    assert lengths.tolist() == [1, 0, 0, 3, 0, 0, 0, 0]  # "late" and two pairs


def test_the_sender_field_has_the_parsed_address_its_domains_and_the_order_of_headers():
    raw = b"From: boss@bank.example <win@mail.evil.co.uk>\nX-One: 1\n\nSee https://www.evil.co.uk/x\n"
    found = {each.token for each in occurrences(extract(raw)) if FIELDS[each.slot >> BITS] == "sender"}
    assert {"links to *evil.co.uk", "from then x-one"} < found
    assert not [token for token in found if "bank" in token]


def test_a_forgery_has_nothing_of_the_real_senders_in_that_field():
    raw = b"Authentication-Results: mx; dmarc=%b header.from=shop.example\nFrom: news@shop.example\n\nHello\n"
    real, forged, unchecked = (
        {each.token for each in occurrences(extract(raw % result, authserv_id=ids)) if not each.text}
        for result, ids in ((b"pass", ["mx"]), (b"fail", ["mx"]), (b"pass", []))
    )
    assert forged == {"fails DMARC"}
    assert real == unchecked == {"from news@shop.example", "from *shop.example", "from *.example"}


def test_words_ignore_letter_case_spacing_and_which_digits():
    one, other = "Pay 120 NOW, ПРИВЕТ Émile".encode(), "pay  975\nnow, привет émile".encode()
    assert slots("words", text=one) == slots("words", text=other)
    assert slots("letters", text=one) != slots("letters", text=other)


def test_time_stamps_in_headers_are_not_features():
    old, new = (b"message-id: <%d0314.1@example.org>" % year for year in (2015, 2027))
    assert slots(headers=old) == slots(headers=new)


def test_word_order_counts():
    assert slots("words", text=b"not free") != slots("words", text=b"free not")


def test_no_pair_spans_the_headers_and_the_body():
    assert named("headers", headers=b"one two", text=b"three") == {"one", "two", "one two"}
    assert named("words", headers=b"one two", text=b"three") == {"three"}


def test_letters_are_runs_of_two_to_four_bytes_shown_as_whole_characters():
    assert named("letters", subject=b"Win") == {"Wi", "in", "n\n", "\n", "Win", "in\n", "Win\n"}
    assert named("letters", subject="中文".encode()) == {"中", "文", "中文", "文\n", "\n"}


def test_hidden_text_is_read_only_when_nothing_is_shown():
    assert slots(text=b"shown", hidden=b"filler") == slots(text=b"shown")
    assert slots(hidden=b"all there is") == slots(text=b"all there is")


def test_one_huge_word_is_few_features():
    assert len(features([extract(b"Subject: x\n\n" + b"a" * 100_000)]).samples.slots) < 100
