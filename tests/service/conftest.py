import pytest

from tests.service.scripted import Lab


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path / "state")
    yield lab
    lab.stop()
