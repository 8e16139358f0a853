import shutil

import pytest
from support.launching import Lab
from support.product import require


@pytest.fixture
def lab(tmp_path):
    lab = Lab(tmp_path)
    yield lab
    lab.close()


@pytest.fixture
def needs_etcd(lab):
    require(shutil.which("etcd", path=lab.environment["PATH"]), "needs etcd")
