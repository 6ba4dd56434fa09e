import pytest

from tests.ordering.traces import Trace


@pytest.fixture
def trace():
    return Trace()
