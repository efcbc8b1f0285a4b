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


@pytest.fixture
def without_ray(monkeypatch):
    """Jobs call their two stages in this process, for tests in which Ray is not the point."""
    from raytok.jobs.steps import score

    def run_stages(unscored, stages, device, folder):
        shared = {"model": stages.tokenizer, "token_options": stages.token_options, "traced": True}
        texts = dict(zip(("text_column", "pair_column"), unscored.names, strict=False))
        tokenize = raytok.TokenizeStage(**shared, **texts, error_column=score.ERROR)
        shared[stages.model_stage.RESULT_ARGUMENT] = score.SCORE
        scorer = stages.model_stage(**shared, model_options=stages.model_options)
        for task in unscored.get_read_tasks(1):
            for block in task():
                block = block if unscored.tokenized else tokenize(block)
                score.ScoreSink(folder, None).write([scorer(block)], None)

    monkeypatch.setattr(score, "_start", lambda *_: None)
    monkeypatch.setattr(score, "_run_stages", run_stages)


def pytest_collection_modifyitems(items):
    """Tests on the shared Ray come last, so that it does not idle beside the others."""
    items.sort(key=lambda item: "ray_here" in item.fixturenames)
