"""Files as people have them, up to the numbered pairs that a job scores."""

import bz2
import gzip
import json
import random
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from jobs import read_output

import raytok
from raytok.jobs.inputs import lines, parquet, reading
from raytok.jobs.inputs.files import find_files
from raytok.jobs.location import Location
from raytok.jobs.steps import join

CLEAN = [
    {"query_id": "007", "query": "2024", "document": "NA"},
    {"query_id": "1.10", "query": "thé, vert", "document": 'say "hi"\nand; go'},
]
CSV = 'query_id,query,document\n007,2024,NA\n1.10,"thé, vert","say ""hi""\nand; go"\n'
SEMICOLONS = "Query_ID;QUERY; Document ;;\r\n007;2024;NA;;\r\n;;;;\r\n\r\n"
SEMICOLONS += '1.10;thé, vert;"say ""hi""\nand; go";;\r\n'
JSONL = "".join(json.dumps(row) + "\n" for row in CLEAN)


@pytest.fixture
def read(tmp_path, tokenizer):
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
        raytok.run_job(
            "tokenize", path, tmp_path / "out", model=tokenizer, overwrite=True, **options
        )
        rows = read_output(tmp_path / "out").drop_columns(["input_ids", "pair_start"]).to_pylist()
        assert [row.pop("raytok_row") for row in rows] == list(range(len(rows)))
        silent = (None, "the text is null")  # the second is the tokenizer's, not the reader's
        return [
            {k: v for k, v in row.items() if k != "raytok_error" or v not in silent} for row in rows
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
        ("a.json", JSONL + "[{}]", "line 3: .*it is list"),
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
    monkeypatch.setattr(reading, "BLOCK_BYTES", 50)
    rows = [
        {"query": "q", "document": "d", "n": 1, "x": 1},
        {"query": "q", "n": 0.5, "x": "a", "tags": ["t"]},
    ]
    assert read({"a.jsonl": "\n".join(map(json.dumps, rows))}) == [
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


@pytest.mark.parametrize("name", ["a.csv", "a.tsv", "a.jsonl", "a.json", "a.csv.gz"])
@pytest.mark.parametrize("block", [40, 700])
def test_any_cut_into_blocks_and_ranges_gives_the_same_rows(read, name, block, monkeypatch):
    monkeypatch.setattr(reading, "BLOCK_BYTES", block)
    monkeypatch.setattr("raytok.jobs.rows.TASK_BYTES", 900)
    rng, parts = random.Random(block), ['"', "\n", "\r\n", ",", "\t", " ", "é", "tea", "\\", "]"]
    rows = [
        {"query": f"q{i}", "document": "".join(rng.choices(parts, k=rng.randrange(30)))}
        for i in range(80)
    ]
    frame = pd.DataFrame(rows)
    text = {
        "csv": frame.to_csv(index=False),
        "tsv": frame.to_csv(index=False, sep="\t"),
        "jsonl": frame.to_json(orient="records", lines=True),
        "json": frame.to_json(orient="records", indent=1),
    }[name.split(".")[1]].encode()
    assert read({name: gzip.compress(text) if name.endswith(".gz") else text}) == rows


def test_a_bad_line_far_into_a_file_has_its_number(read, monkeypatch):
    monkeypatch.setattr("raytok.jobs.rows.TASK_BYTES", 200_000)
    with pytest.raises(raytok.InputError, match="line 8001: "):
        read({"a.jsonl": JSONL * 4000 + "{\n" + JSONL})


def test_a_stray_quotation_mark_is_text(read):
    rows = read({"a.csv": 'query,document\nq,a 5" nail\nq,"two\nlines"\nq,a 6" nail\n'})
    assert [row["document"] for row in rows] == ['a 5" nail', "two\nlines", 'a 6" nail']


def test_sparks_csv(read):
    files = {"a.csv": "query,document\n" + r'C:\tea,"Press \"clean\", C:\\tea"' + "\n"}
    with pytest.raises(raytok.InputError, match=r"line 2: .*--quoting backslash"):
        read(files)
    expected = {"query": r"C:\tea", "document": r'Press "clean", C:\tea'}
    assert read(files, quoting="backslash") == [expected]


@pytest.mark.parametrize("name", ["a.jsonl.gz", "a.csv.gz", "a.jsonl"])
def test_an_endless_line_is_refused_at_the_limit(read, name, monkeypatch):
    monkeypatch.setattr(lines, "LINE_LIMIT", 1 << 20)
    text = (JSONL if "json" in name else "query,document\na,b\n").encode() + b"x" * (3 << 20)
    with pytest.raises(raytok.InputError, match="line 3: a row is over the limit of 1 MiB"):
        read({name: gzip.compress(text) if name.endswith(".gz") else text})


def test_an_endless_quoted_cell_is_refused_at_the_limit(read, monkeypatch):
    monkeypatch.setattr(lines, "LINE_LIMIT", 1 << 20)
    with pytest.raises(raytok.InputError, match="line 2: a row is over the limit"):
        read({"a.csv": 'query,document\nq,"' + "line\n" * 500_000})


@pytest.mark.parametrize("depth", [100, 5000])
@pytest.mark.parametrize("array", [False, True])
def test_deep_nesting_is_refused_with_its_line(read, depth, array):
    deep = '{"query": "q", "document": "d", "x": ' + "[" * depth + "]" * depth + "}"
    text = "[" + JSONL.replace("}\n", "},\n") + deep + "]" if array else JSONL + deep
    with pytest.raises(raytok.InputError, match=r"a.json, line 3: .*limit of 32"):
        read({"a.json": text})


@pytest.mark.parametrize(
    ("entry", "kind"),
    [
        ("_delta_log/0.json", "Delta"),
        (".hoodie/x", "Hudi"),
        ("metadata/1.metadata.json", "Iceberg"),
    ],
)
@pytest.mark.parametrize("path", ["in", "in/t", "in/t/data", "in/t/data/*.parquet"])
def test_a_table_with_a_log_is_refused_by_name(read, entry, kind, path):
    with pytest.raises(raytok.InputError, match=kind):
        read({"in/t/data/1.parquet": pa.Table.from_pylist(CLEAN), f"in/t/{entry}": "{}"}, path)


@pytest.mark.parametrize(
    ("line", "rank", "score"),
    [
        ("1 Q0 7 1 2.5 tag", 1, 2.5),
        ("1 0 7 1.0 2.5", 1, 2.5),
        ("1\t7\t1\t2.5", 1, 2.5),
        ("1 7 2.5 1", 1, 2.5),
        ("1 Q0 7 2.5", None, 2.5),
        ("1\t7\t1", 1, None),
        ("1 7 -2.5", None, -2.5),
        ("query-id\tcorpus-id\tscore\r\n1\t7\t2.5\r\n", None, 2.5),
        ("1 7 90\n1 007 40", None, 90),
        ("1 7", None, None),
    ],
)
def test_runs_as_toolkits_write_them(read, line, rank, score):
    rows = read(MARCO | {"run": line}, queries="q.tsv", corpus="c.tsv", run="run")
    assert tuple(rows[0].values()) == ("1", "7", rank, score, "2024", "NA")


def test_depth_takes_each_querys_first_distinct_documents(read, monkeypatch):
    monkeypatch.setattr(reading, "RUN_BLOCK_BYTES", 20)
    monkeypatch.setattr(join, "BUCKET_ROWS", 2)
    run = "1 8 4\n2 7 1\n1 007 3\n1 7 1\n1 7 2\n2 8 2\n2 007 3\n"
    rows = read(MARCO | {"run": run}, queries="q.tsv", corpus="c.tsv", run="run", depth=2)
    kept = [(row["query_id"], row["doc_id"], row["document"]) for row in rows]
    assert kept == [("2", "7", "NA"), ("1", "007", 'T "x'), ("1", "7", "NA"), ("2", "8", None)]


def test_a_corpus_with_more_columns(read):
    files = MARCO | {"c.tsv": "7\thttp://a.example\tNotes\ttea\n", "run": "1 7 1"}
    paths = {"queries": "q.tsv", "corpus": "c.tsv", "run": "run"}
    with pytest.raises(raytok.InputError, match="--columns id,url,title,text"):
        read(files, **paths)
    assert read(files, **paths, columns="id,url,title,text")[0]["document"] == "Notes tea"


def test_nan_is_no_text_and_no_title(read):
    assert read({"a.jsonl": '{"query": "q", "document": NaN}'})[0]["document"] is None
    files = MARCO | {"c.jsonl": '{"_id": 7.0, "title": NaN, "text": "tea"}', "run": "1 7 1"}
    assert read(files, queries="q.tsv", corpus="c.jsonl", run="run")[0]["document"] == "tea"


def test_a_named_index_of_pandas_is_a_column(read, tmp_path):
    frame = pd.DataFrame({"query": "q", "document": ["a", "b", "c"]})
    frame.set_axis(pd.RangeIndex(5, 11, 2, name="doc_id")).to_parquet(
        tmp_path / "a.pq", row_group_size=1
    )
    assert [row["doc_id"] for row in read({}, "a.pq")] == [5, 7, 9]
    rows = read(
        MARCO | {"run": "1 7 1"},
        queries="q.tsv",
        corpus="a.pq",
        run="run",
        document_column="document",
    )
    assert rows[0]["document"] == "b"


REQUEST = {
    "query": {"text": "q", "qid": 1},
    "candidates": [{"docid": "a", "doc": {"contents": "x", "lead": "y"}}],
}
PASSAGES = {"query": "q", "passages": {"id": ["a"], "text": ["x"], "lead": ["y"]}}


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
@pytest.mark.parametrize(
    ("row", "options", "text"),
    [
        (REQUEST, {}, "x"),
        (REQUEST, {"query_column": "query.text", "document_column": "candidates.doc.lead"}, "y"),
        (PASSAGES, {}, "x"),
        (PASSAGES, {"document_column": "passages.lead", "document_id_column": "passages.id"}, "y"),
    ],
)
def test_nested_requests(read, format, row, options, text):
    content = json.dumps(row) if format == "jsonl" else pa.Table.from_pylist([row])
    (pair,) = read({f"a.{format}": content}, **options)
    assert (pair.get("query") or pair["query.text"], pair["doc_id"], pair["document"]) == (
        "q",
        "a",
        text,
    )


def test_repeated_long_texts_come_in_blocks_near_their_size(tmp_path):
    texts = pa.array(["short", *(str(i) * 100_000 for i in range(8))])
    column = pa.DictionaryArray.from_arrays([0] * 100 + [1 + i % 8 for i in range(1900)], texts)
    pq.write_table(pa.table({"document": column}), tmp_path / "a.parquet", store_schema=False)
    (file,) = find_files(str(tmp_path / "a.parquet"), None, Location.parse(tmp_path / "out"))
    sizes = [(len(table), table.nbytes) for table in parquet.read_groups(file, [0], 1 << 20)]
    assert (sum(rows for rows, _ in sizes), max(size for _, size in sizes) < 2 << 20) == (
        2000,
        True,
    )


@pytest.mark.parametrize("documents", [str, lambda i: [str(i)]])
def test_one_huge_row_group_is_shared_out(read, documents, tmp_path, monkeypatch):
    monkeypatch.setattr("raytok.jobs.rows.TASK_BYTES", 100)
    monkeypatch.setattr(reading, "BLOCK_BYTES", 500)
    table = pa.table({"query": ["q"] * 301, "document": list(map(documents, range(301)))})
    pq.write_table(table, tmp_path / "a.parquet")
    assert [row["document"] for row in read({}, "a.parquet")] == list(map(str, range(301)))
    assert len(list(tmp_path.glob("out/*.parquet"))) == 4


def test_many_small_files_make_few_parts(read, tmp_path):
    assert (
        len(read({f"in/{i}.parquet": pa.Table.from_pylist(CLEAN) for i in range(300)}, "in")) == 600
    )
    assert len(list(tmp_path.glob("out/*.parquet"))) == 2


def test_an_unknown_scheme_is_named(read):
    with pytest.raises(raytok.InputError, match=r"cannot be opened: .*Unrecognized filesystem"):
        read({}, uri="s4://bucket/a.csv")
