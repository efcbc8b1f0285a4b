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


@pytest.fixture(scope="session")
def ray_here():
    """One Ray for all tests."""
    raytok.start_ray(num_cpus=2, num_gpus=0)
    import ray

    yield ray
    ray.shutdown()


@pytest.fixture
def cli(tiny_model, capsys):
    """Runs a command in this process, and gives its status and all that it printed."""
    from raytok.cli.main import main

    def run(command, *arguments):
        model = [] if "--model" in arguments else ["--model", tiny_model]
        status = main([command, *model, *map(str, arguments)])
        return status, "".join(capsys.readouterr())

    return run


def pytest_collection_modifyitems(items):
    """Tests on the shared Ray come last, so that it does not idle beside the others."""
    items.sort(key=lambda item: "ray_here" in item.fixturenames)
