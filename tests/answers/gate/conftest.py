import pytest
from support.builds import Warehouse


@pytest.fixture(scope="module")
def cache(tmp_path_factory):
    return tmp_path_factory.mktemp("cache")


@pytest.fixture
def warehouse(cache):
    return Warehouse(cache)
