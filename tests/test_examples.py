"""The docs' examples and the pipelines run as they stand."""

import functools
import re
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_input
from reference import both
from sentence_transformers import CrossEncoder, SentenceTransformer

from raytok.cli.flags import build_parser
from raytok.options import DEFAULT_MODEL

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLES = [
    pytest.param(code, id=f"{name}-{number}", marks=[pytest.mark.slow] * ("start_ray" in code))
    for name, text in sorted(PAGES.items())
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_python_example(code, request):
    """An example asserts its result, or prints rows that are checked against the references."""
    if "start_ray" in code:
        request.getfixturevalue("ray_here")
    printed = []
    exec(code, {"print": printed.append})
    rows = [row for value in printed if isinstance(value, list) for row in value]
    assert "assert" in code or rows
    for row in rows:
        pair = row["query"], row["document"]
        assert row.keys() & {"input_ids", "score"}
        if "input_ids" in row:
            assert list(row["input_ids"]) == both("mmarco")[1].encode(*pair).ids
        if "score" in row:
            assert row["score"] == pytest.approx(cross_encoder().predict([pair])[0], abs=1e-4)


@functools.cache
def cross_encoder():
    return CrossEncoder(DEFAULT_MODEL, device="cpu")


def test_the_commands_in_the_docs_parse():
    commands = [
        c
        for text in PAGES.values()
        for c in re.findall(
            r"(?m)^ *raytok ((?:rerank|embed|chunk|tokenize|doctor)\b[^#\n]*)", text
        )
    ]
    assert len(commands) > 5
    for command in commands:
        assert not build_parser().parse_known_args(command.split())[1]


def test_the_links_in_the_docs_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        assert [t for t in re.findall(r"\]\(([^)#]+)", text) if not (folder / t).exists()] == []


@pytest.mark.slow
def test_the_demo_prints_its_answer_and_nothing_else():
    demo = [sys.executable, ROOT / "pipelines" / "rerank_demo.py"]
    result = subprocess.run(demo, capture_output=True, text=True, check=True)
    assert (len(result.stdout.splitlines()), result.stderr) == (16, "")
    best = re.findall(r"  1\. .*", result.stdout)
    assert len(best) == 4
    assert "vinegar" in best[0]


@pytest.mark.slow
def test_tokenize_parquet(ray_here, tokenizer, tmp_path, monkeypatch):
    source = write_input(tmp_path, pa.table({"text": ["tea"]}))
    monkeypatch.setattr(sys, "argv", ["", source, str(tmp_path / "out")])
    runpy.run_path(str(ROOT / "pipelines" / "tokenize_parquet.py"), run_name="__main__")
    assert pq.read_table(tmp_path / "out")["input_ids"].to_pylist() == [
        tokenizer.encode("tea").tolist()
    ]


@pytest.mark.slow
def test_embed_chunks(ray_here, tmp_path, monkeypatch):
    model = "sentence-transformers/all-MiniLM-L6-v2"
    source = write_input(tmp_path, pa.table({"text": ["Green tea is steeped briefly. " * 50]}))
    monkeypatch.setattr(sys, "argv", ["", source, str(tmp_path / "out"), model])
    runpy.run_path(str(ROOT / "pipelines" / "embed_chunks.py"), run_name="__main__")
    chunks = pq.read_table(tmp_path / "out").to_pydict()
    assert chunks["row"] == [0, 0]
    expected = SentenceTransformer(model).encode(chunks["text"])
    np.testing.assert_allclose(chunks["embedding"], expected, atol=1e-4)
