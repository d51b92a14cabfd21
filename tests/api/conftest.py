import pytest

from tests.api.served import serving


@pytest.fixture(scope="session")
def shared_service():
    with serving(admins=[54323]) as served:
        yield served


@pytest.fixture
def served(shared_service):
    yield shared_service
    shared_service.clear()
