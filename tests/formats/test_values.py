import pytest

from shunter.formats.text.durations import parse_duration
from shunter.formats.text.values import parse_memory_mib


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0), ("90.5", 90.5), ("30s", 30), ("5m", 300), ("1.5H", 5400), ("2d", 172800),
        ("1h30m", 5400), (" 90 min ", 5400), ("1:30:00", 5400), ("48:00:00", 172800),
        ("1-02:00:00", 93600), ("1 day, 2:00:00", 93600),
    ],
)  # fmt: skip
def test_duration(text, seconds):
    assert parse_duration(text) == seconds


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "not a duration"),
        ("5ms", "not a duration"),
        ("0:61:00", "not a duration"),
        ("1:30", "hours or minutes"),
        ("-1", "negative"),
        ("-5m", "negative"),
        ("nan", "not a finite"),
        ("inf", "not a finite"),
        ("1700000000000", "above the limit"),
    ],
)
def test_bad_duration_names_the_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        parse_duration(text)


@pytest.mark.parametrize(
    ("text", "mib"),
    [("512", 512), ("512M", 512), ("16 GB", 16384), ("1.5Gi", 1536), ("1TiB", 2**20), ("1k", 1)],
)
def test_memory(text, mib):
    assert parse_memory_mib(text) == mib


@pytest.mark.parametrize("text", ["", "lots", "-1", "-1G", "nan", "inf", "4X"])
def test_bad_memory_is_refused(text):
    with pytest.raises(ValueError, match=repr(text)):
        parse_memory_mib(text)
