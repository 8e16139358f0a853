import pytest
from support.planning import Planner


@pytest.fixture
def planner(tmp_path):
    planner = Planner(tmp_path)
    yield planner
    planner.close()
