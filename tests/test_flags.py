"""What the command says to arguments that it cannot use."""

import importlib.metadata

import pytest

from raytok.cli.main import main


@pytest.mark.parametrize(
    ("arguments", "advice"),
    [
        ("rerank a.csv", "the output is missing"),
        ("rerank a.csv out --topk 3", "rerank has no flag --topk"),
        ("tokenize a.csv out --top-k=3", "tokenize has no flag --top-k "),
        ("rerank a.csv b.csv out", "quote a glob"),
        ("rerank a.csv out --top-k 3 --top-k 4", "--top-k is given twice"),
        ("doctor here", "doctor takes no path"),
    ],
)
def test_wrong_arguments_get_one_line_of_advice(arguments, advice, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(arguments.split())
    (line,) = capsys.readouterr().err.splitlines()
    assert advice in line


def test_columns_without_a_name(capsys):
    assert main(["rerank", "a.csv", "out", "--columns", ","]) == 1
    assert "names no column" in capsys.readouterr().err


def test_version(capsys):
    with pytest.raises(SystemExit, match="0"):
        main(["--version"])
    assert capsys.readouterr().out == f"raytok {importlib.metadata.version('raytok')}\n"
