import pickle
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from milter.message.extract import Extract, extract
from milter.message.features import BITS, FIELDS, features, tokens

texts = st.text(st.sampled_from("aB7 \n.$éЖế中😀\0") | st.characters(codec="utf-8"), max_size=60).map(
    str.encode
)
extracts = st.builds(Extract, *[texts] * 7)


def slots(field=None, **parts):
    found = features([Extract(**parts)])[0].slots.tolist()
    return {slot for slot in found if field in (None, FIELDS[slot >> BITS])}


def named(field, **parts):
    return {token for slot, token in tokens(Extract(**parts)).items() if FIELDS[slot >> BITS] == field}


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
def test_slots_are_sorted_distinct_in_every_field_and_named_but_for_the_constant_ones(message):
    found = features([message])[0].slots
    assert np.all(found[1:] > found[:-1])
    assert set(found >> BITS) == {0, 1, 2}
    assert set(tokens(message)) | slots() == set(found.tolist())


@given(st.lists(extracts, max_size=4))
def test_features_are_the_same_alone_in_a_batch_and_from_another_process(messages):
    for message, batched in zip(messages, pickle.loads(pickle.dumps(features(messages))), strict=True):
        [alone] = features([message])
        assert (alone.slots.tolist(), *alone[1:]) == (batched.slots.tolist(), *batched[1:])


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
    assert named("letters", subject=b"Win") == {"Wi", "in", "n\n", "Win", "in\n", "Win\n"}
    assert named("letters", subject="中文".encode()) == {"中", "文", "中文", "文\n"}


def test_hidden_text_is_read_only_when_nothing_is_shown():
    assert slots(text=b"shown", hidden=b"filler") == slots(text=b"shown")
    assert slots(hidden=b"all there is") == slots(text=b"all there is")


def test_one_huge_word_is_few_features():
    assert len(features([extract(b"Subject: x\n\n" + b"a" * 100_000)])[0].slots) < 100
