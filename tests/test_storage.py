"""A job on S3: moto's server on loopback, which here fails now and then."""

import collections
import logging
import re
import threading

import pyarrow.parquet as pq
import pytest
from pyarrow import fs
from tiny_models import as_pairs, best_of, make_pairs, ranking_in

import raytok
from raytok.jobs import workers

PAIRS = make_pairs(5, 40)
SLOW_DOWN = (
    b"<Error><Code>SlowDown</Code><Message>Please reduce your request rate.</Message></Error>"
)
OUTAGE = 4  # answers in a row; Arrow's own client gives up after 3


class Flaky:
    """The first requests for each kind of object fail. Nothing outside two prefixes is allowed."""

    def __init__(self, app):
        self.app, self.active = app, False
        self.failures, self.forbidden = collections.Counter(), []

    def __call__(self, environ, start_response):
        method, path = environ["REQUEST_METHOD"], environ["PATH_INFO"]
        kind = method, re.sub(r"[0-9a-f]{8,}|\d+", "", path)
        if self.active and method == "PUT" and not path.startswith("/bucket/out/"):
            self.forbidden.append(path)
        is_data = re.search(r"pairs|scores-.*parquet|part-|cells/.", path)
        if self.active and is_data and method in ("GET", "PUT") and self.failures[kind] < OUTAGE:
            self.failures[kind] += 1
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            start_response("503 Slow Down", [("Content-Length", str(len(SLOW_DOWN)))])
            return [SLOW_DOWN]
        return self.app(environ, start_response)


@pytest.fixture
def s3():
    from moto.server import DomainDispatcherApplication, create_backend_app
    from werkzeug.serving import make_server

    logging.getLogger("werkzeug").setLevel(logging.ERROR)
    flaky = Flaky(DomainDispatcherApplication(create_backend_app))
    server = make_server("127.0.0.1", 0, flaky, threaded=True)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    # With the keys and the region in it, the client asks no metadata address for them.
    query = f"scheme=http&region=us-east-1&endpoint_override=127.0.0.1:{server.server_port}"
    yield flaky, f"s3://key:secret@bucket/{{}}?{query}"
    server.shutdown()


@pytest.mark.slow
def test_a_job_outlives_failing_storage(ray_here, s3, tiny_model, tiny_reranker, monkeypatch):
    flaky, uri = s3
    monkeypatch.setattr(workers, "DRIVER_BYTES", 0)
    filesystem, _ = fs.FileSystem.from_uri(uri.format("in") + "&allow_bucket_creation=true")
    filesystem.create_dir("bucket")
    pq.write_table(PAIRS[:100], "bucket/in/pairs.parquet", filesystem=filesystem)
    with filesystem.open_output_stream("bucket/in/pairs_2.csv") as file:
        file.write(PAIRS[100:].to_pandas().to_csv(index=False).encode())
    flaky.active = True
    raytok.run_job("rerank", uri.format("in"), uri.format("out"), model=tiny_model, top_k=3)
    flaky.active = False
    assert {method for method, _ in flaky.failures} == {"GET", "PUT"}
    assert (len(flaky.failures) >= 6, flaky.forbidden) == (True, [])
    result = pq.read_table("bucket/out", filesystem=filesystem).to_pylist()
    assert ranking_in(result) == best_of(PAIRS, tiny_reranker.predict(as_pairs(PAIRS)), 3)
