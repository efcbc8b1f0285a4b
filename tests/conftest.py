import os
import shutil
import tempfile

import pytest

import raytok


def pytest_configure(config):
    os.environ.pop("RAY_ADDRESS", None)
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


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """A small XLM-RoBERTa reranker with random weights and the real tokenizer."""
    from tiny_models import save_tiny_model

    return str(save_tiny_model(tmp_path_factory.mktemp("model")))


@pytest.fixture(scope="session")
def tiny_reranker(tiny_model):
    return raytok.Reranker(tiny_model, device="cpu")


@pytest.fixture(scope="module")
def ray_here():
    raytok.start_ray(num_cpus=2, num_gpus=0)
    import ray

    yield ray
    ray.shutdown()
