"""Files as people have them, up to the numbered pairs that a job scores."""

import bz2
import gzip
import json
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import raytok
from raytok.jobs.folder import claim
from raytok.jobs.inputs import records
from raytok.jobs.inputs.pairs import open_pairs
from raytok.jobs.job_options import InputOptions
from raytok.jobs.location import Location
from raytok.jobs.source import Source, stage

CLEAN = [
    {"query_id": "007", "query": "2024", "document": "NA"},
    {"query_id": "1.10", "query": "thé, vert", "document": 'say "hi"\nand; go'},
]
CSV = 'query_id,query,document\n007,2024,NA\n1.10,"thé, vert","say ""hi""\nand; go"\n'
SEMICOLONS = "Query_ID;QUERY; Document ;;\r\n007;2024;NA;;\r\n;;;;\r\n\r\n"
SEMICOLONS += '1.10;thé, vert;"say ""hi""\nand; go";;\r\n'
JSONL = "".join(json.dumps(row) + "\n" for row in CLEAN)


@pytest.fixture
def read(tmp_path):
    def read(files, path=None, uri=None, **options):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            if isinstance(content, pa.Table):
                pq.write_table(content, tmp_path / name, row_group_size=1)
            else:
                (tmp_path / name).write_bytes(
                    content.encode() if isinstance(content, str) else content
                )
        options |= {
            key: str(tmp_path / options[key])
            for key in ("queries", "corpus", "run")
            if key in options
        }
        path = None if "run" in options else uri or str(tmp_path / (path or next(iter(files))))
        output = Location.parse(tmp_path / "out")
        pairs = open_pairs(path, InputOptions(**options), output)
        with claim(
            output, {"output_format": "parquet", "options": [path, options]}, True
        ) as folder:
            source = Source(stage(pairs, folder))
            rows = pa.concat_tables([source.schema.empty_table(), *source.tables()]).to_pylist()
        assert [row.pop("raytok_row") for row in rows] == list(range(len(rows)))
        return [
            {k: v for k, v in row.items() if v is not None or k != "raytok_error"} for row in rows
        ]

    return read


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", CSV, {}),
        ("a.CSV", "\ufeff" + SEMICOLONS, {}),
        ("a.csv", "Each query and document, May\n\nsep=;\n" + SEMICOLONS, {}),
        ("a.csv", CSV.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.csv", CSV.partition("\n")[2], {"columns": "query_id,query,document"}),
        ("a.csv", SEMICOLONS.partition("\n")[2], {"columns": "query_id,query,document"}),
        ("a.csv.gz", gzip.compress(CSV.encode()), {}),
        ("a.tsv", SEMICOLONS.replace(";", "\t").replace("and\t", "and;"), {}),
        ("a.txt", CSV.encode("utf-16"), {"input_format": "csv", "encoding": "utf-16"}),
        ("a.jsonl", "\ufeff" + JSONL.replace("}\n", "}\r\n\r\n"), {}),
        ("a.jsonl", JSONL.replace('"2024"', "2024").replace('"1.10"', "1.10"), {}),
        ("a.jsonl.bz2", bz2.compress(JSONL.encode()), {}),
        ("a.parquet", pa.Table.from_pylist(CLEAN), {}),
    ],
)
def test_every_way_to_save_a_file_gives_the_same_rows(read, name, content, options):
    assert read({name: content}, **options) == CLEAN


def test_a_tsv_without_quoting_keeps_its_quotation_marks(read):
    rows = read({"a.tsv": 'query\tdocument\nq\t"Hi," she said\nq\t"open\nq\tshut\n'})
    assert [row["document"] for row in rows] == ['"Hi," she said', '"open', "shut"]


@pytest.mark.parametrize("body", ['q\t"Titanic"\n', 'q\t"open\nq\tshut"\n'])
def test_a_tsv_that_reads_either_way_needs_the_flag(read, body):
    files = {"a.tsv": "query\tdocument\n" + body}
    with pytest.raises(raytok.InputError, match=r"--quoting csv .* --quoting none"):
        read(files)
    assert read(files, quoting="none")[0]["document"].startswith('"')
    assert not read(files, quoting="csv")[0]["document"].startswith('"')


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        (
            "a.csv",
            "query;passage\na;b\n",
            "no column 'document'; it has 'query', 'passage'. .* --document-column",
        ),
        ("a.tsv", "1\twhat\tthis\n", "without a header needs --columns"),
        ("a.csv", "query,document\na,b\nc,d,e\n", "line 3: 3 cells"),
        ("a.csv", 'query,document\na,"b\n', "line 2: unexpected end"),
        ("a.csv", "query,document,x,x\n", "more than one column 'x'"),
        ("a.csv", CSV.encode("utf-16"), "--encoding utf-16"),
        ("a.csv.gz", gzip.compress(CSV.encode())[:-12], "cannot be read"),
        ("a.jsonl", JSONL + "{\n", "line 3: JSON Lines needs one object on each line"),
        ("a.json", "[{}]", "line 1: .*it is list"),
        ("a.jsonl", '{"query": "a", "text": "b"}', "it has 'query', 'text'"),
        ("a.jsonl", '{"query": "a", "documents": ["b"], "doc_ids": []}', "1 'documents' but 0"),
        ("a.parquet", "no table", "cannot be read as parquet"),
        ("a.xlsx", "", "--input-format"),
    ],
)
def test_a_file_that_cannot_be_used_gets_its_cause_named(read, name, content, message):
    with pytest.raises(raytok.InputError, match=message):
        read({name: content})


def test_folders_and_globs(read):
    first, second = (pa.Table.from_pylist([row]) for row in CLEAN)
    files = {
        "in/b/2.parquet": second.append_column("extra", [[1]]),
        "in/a/1.parquet": first,
        "in/_x.csv": "",
        "in/notes.md": "",
    }
    assert read(files, "in") == [CLEAN[0] | {"extra": None}, CLEAN[1] | {"extra": 1}]
    assert read({}, "in/*/1.*") == read({}, "**/1.parquet") == CLEAN[:1]
    assert read({"hive/lang=en/1.parquet": first}, "hive") == [CLEAN[0] | {"lang": "en"}]
    with pytest.raises(raytok.InputError, match="holds no Parquet"):
        read({}, "in/*.parquet")


def test_json_columns_whose_type_changes_along_the_file(read, monkeypatch):
    monkeypatch.setattr(records, "TABLE_ROWS", 1)
    lines = [
        {"query": "q", "document": "d", "n": 1, "x": 1},
        {"query": "q", "n": 0.5, "x": "a", "tags": ["t"]},
    ]
    assert read({"a.jsonl": "\n".join(map(json.dumps, lines))}) == [
        {"query": "q", "document": "d", "n": 1.0, "x": "1", "tags": None},
        {"query": "q", "document": None, "n": 0.5, "x": "a", "tags": ["t"]},
    ]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    "lists",
    [
        [{"documents": ["a", "b"], "doc_ids": ["1", "2"]}, {"documents": [], "doc_ids": []}],
        [
            {"candidates": [{"id": "1", "text": "a"}, {"id": "2", "text": "b"}]},
            {"candidates": None},
        ],
    ],
)
def test_lists_of_candidates(read, format, lists):
    rows = [{"query": f"q{i}", **row} for i, row in enumerate(lists)]
    content = "\n".join(map(json.dumps, rows)) if format == "jsonl" else pa.Table.from_pylist(rows)
    names = ("query", "document", "doc_id", "raytok_input_row", "raytok_candidate")
    expected = [("q0", "a", "1", 0, 0), ("q0", "b", "2", 0, 1), ("q1", None, None, 1, None)]
    assert read({f"a.{format}": content}) == [
        dict(zip(names, row, strict=True)) for row in expected
    ]


@pytest.mark.parametrize(
    "content",
    [
        ("a.csv", b"query,document\nq,caf\xe9\nq,ok\n"),
        ("a.jsonl", '{"query":"q","document":"\\ud800"}\n{"query":"q","document":"ok"}'),
    ],
)
def test_an_invalid_text_spoils_only_its_row(read, content):
    bad, good = read(dict([content]))
    assert bad["raytok_error"] == "the column 'document' is not valid UTF-8"
    assert good == {"query": "q", "document": "ok"}


BEIR = {
    "q.jsonl": '{"_id": 1, "text": "2024"}\n',
    "c.jsonl": '{"_id": "007", "title": "T", "text": "\\"x"}\n'
    '{"_id": "7", "title": "", "text": "NA"}\n',
}
MARCO = {"q.tsv": "1\t2024\n", "c.tsv": '007\tT "x\n7\tNA\n'}
RUN = "1 Q0 007 1 2.5 bm25\n\n1\tQ0\t7\t2\t2\tbm25\n1 Q0 8 3 1 bm25\n2 Q0 7 1 1 bm25\n"


@pytest.mark.parametrize("files", [BEIR, MARCO])
def test_a_first_stage_run(read, files):
    rows = read(
        files | {"run.trec": RUN},
        **dict(zip(("queries", "corpus"), files, strict=True)),
        run="run.trec",
    )
    assert [tuple(row.values()) for row in rows] == [
        ("1", "007", 1, 2.5, "2024", 'T "x'),
        ("1", "7", 2, 2.0, "2024", "NA"),
        ("1", "8", 3, 1.0, "2024", None, "its doc_id is not in the corpus"),
        ("2", "7", 1, 1.0, None, "NA", "its query_id is not in the queries"),
    ]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"c.tsv": "7\ta\n7\tb\n"}, "the id '7' two different texts"),
        ({"run.trec": "1 0 7 1\n"}, "line 1"),
    ],
)
def test_a_bad_first_stage_run(read, changes, message):
    with pytest.raises(raytok.InputError, match=message):
        read(MARCO | {"run.trec": RUN} | changes, queries="q.tsv", corpus="c.tsv", run="run.trec")


def test_files_that_spell_their_columns_differently(read):
    first, second = (pa.Table.from_pylist([row]) for row in CLEAN)
    second = second.rename_columns(["qid", "Query", "DOCUMENT"])
    assert read({"in/1.parquet": first, "in/2.parquet": second}, "in") == CLEAN


def test_a_result_is_no_input_to_a_job_that_would_remove_it(read):
    with pytest.raises(raytok.InputError, match="lies in the output folder"):
        read({"out/results.jsonl": JSONL})


def test_a_uri_reads_as_its_file_does(read, tmp_path):
    files = {"a?b.csv.gz": gzip.compress(CSV.encode())}
    assert read(files, uri=(tmp_path / "a?b.csv.gz").as_uri()) == CLEAN
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        site = f"http://127.0.0.1:{server.server_port}"
        assert read(files, uri=f"{site}/a%3Fb.csv.gz") == CLEAN
        assert read(files, uri=f"{site}/a%3Fb.csv.gz?signature=1") == CLEAN
        with pytest.raises(raytok.InputError, match="does not exist"):
            read(files, uri=f"{site}/absent.csv")
        server.shutdown()


def test_an_unknown_scheme_is_named(read):
    with pytest.raises(raytok.InputError, match=r"cannot be opened: .*Unrecognized filesystem"):
        read({}, uri="s4://bucket/a.csv")
