import pytest

from support.planning import Planner


@pytest.fixture
def planner(tmp_path):
    return Planner(tmp_path)
