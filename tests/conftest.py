import os
import shutil
import tempfile

import pytest


def pytest_configure(config):
    folder = os.environ["RAYTOK_CACHE"] = tempfile.mkdtemp(prefix="raytok-test-")
    config.add_cleanup(lambda: shutil.rmtree(folder))


@pytest.fixture(scope="session")
def tokenizer():
    from reference import both

    return both("mmarco")[0]


def pytest_addoption(parser):
    parser.addoption(
        "--exhaustive", action="store_true", help="all of the corpus and code points on every model"
    )


@pytest.fixture
def exhaustive(request):
    return request.config.getoption("--exhaustive")
