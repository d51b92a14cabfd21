import pytest


@pytest.fixture
def log(tmp_path):
    """Writes a native trace from its lines."""

    def write(*lines):
        path = tmp_path / "log.csv"
        path.write_text("\n".join(lines) + "\n")
        return path

    return write


@pytest.fixture
def blocked(log):
    """On two devices FIFO keeps `small` behind `wide`, and backfill lets it pass at once."""
    return log(
        "id,submit,duration,gpus,time_limit,team",
        "first,0,1000,1,1000,red",
        "wide,1,1000,2,1000,red",
        "small,2,500,1,500,blue",
    )


@pytest.fixture
def backfilled(log, blocked):
    """The same, as a site that backfills has recorded it."""
    return log(
        *map(",".join, zip(blocked.read_text().split(), ["wait", "0", "999", "0"], strict=True))
    )
