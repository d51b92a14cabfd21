import pytest

from tests import pytorch

collect_ignore = ["profiler"] if pytorch.ABSENT else []


@pytest.fixture(autouse=True)
def scratch_reference_database(tmp_path, monkeypatch):
    """No test may read or write the user's own."""
    monkeypatch.setenv("SHUNTER_PROFILES", str(tmp_path / "user-profiles.db"))
