"""The docs' examples and the pipelines run as they stand."""

import re
import runpy
import sys
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import write_input

from raytok.cli.flags import build_parser

ROOT = Path(__file__).parents[1]
PAGES = {path.name: path.read_text() for path in [ROOT / "README.md", *ROOT.glob("docs/*.md")]}
EXAMPLES = [
    pytest.param(code, id=f"{name}-{number}")
    for name, text in sorted(PAGES.items())
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", text, re.DOTALL))
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_a_python_example(code, ray_here, capsys):
    exec(code, {})
    assert "assert" in code or "input_ids" in capsys.readouterr().out


def test_the_commands_in_the_docs_parse():
    commands = [
        c
        for text in PAGES.values()
        for c in re.findall(r"(?m)^ *raytok ((?:rerank|tokenize|doctor)\b[^#\n]*)", text)
    ]
    assert len(commands) > 5
    for command in commands:
        assert not build_parser().parse_known_args(command.split())[1]


def test_the_links_in_the_docs_lead_somewhere():
    for name, text in PAGES.items():
        folder = ROOT if name == "README.md" else ROOT / "docs"
        assert [t for t in re.findall(r"\]\(([^)#]+)", text) if not (folder / t).exists()] == []


def test_the_demo(ray_here, capsys):
    runpy.run_path(str(ROOT / "pipelines" / "rerank_demo.py"), run_name="__main__")
    best = re.findall(r"  1\. .*", capsys.readouterr().out)
    assert len(best) == 4
    assert "vinegar" in best[0]


def test_tokenize_parquet(ray_here, tokenizer, tmp_path, monkeypatch):
    source = write_input(tmp_path, pa.table({"text": ["tea"]}))
    monkeypatch.setattr(sys, "argv", ["", source, str(tmp_path / "out")])
    runpy.run_path(str(ROOT / "pipelines" / "tokenize_parquet.py"), run_name="__main__")
    assert pq.read_table(tmp_path / "out")["input_ids"].to_pylist() == [
        tokenizer.encode("tea").tolist()
    ]
