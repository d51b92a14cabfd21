import pytest

from shunter.backends.progress import is_news, parse_traffic_report


@pytest.mark.parametrize(
    "rest", ["", "100", "nan 1-2", "0 0-0", "100 50", "100 60-50", "100 50-101", "100 0-50 40-60"]
)
def test_impossible_traffic_is_refused(rest):
    with pytest.raises(ValueError):
        parse_traffic_report(f"traffic {rest}")


@pytest.mark.parametrize(
    ("rest", "news"),
    [
        ("100.5 61-100", False),
        ("99 58-80 82-99", False),
        ("97 58-97", True),
        ("102 60-100", True),
        ("90 50-90", True),
        ("100 10-50", True),
    ],
)
def test_only_a_change_that_could_spoil_a_cadence_is_news(rest, news):
    told = parse_traffic_report("traffic 100 60-100")
    assert is_news(parse_traffic_report(f"traffic {rest}"), told) is news
