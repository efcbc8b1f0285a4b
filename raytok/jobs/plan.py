"""Everything about a job that can be checked from its options and the start of its files."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raytok.checks import choice
from raytok.distributed.blocks import refuse_overwrite
from raytok.distributed.weights import folder_files
from raytok.errors import InputError
from raytok.inference.score_rule import read_score_rule
from raytok.jobs.columns import INPUT_ROW, TOKEN_COLUMNS, TOKENS_KEY, Columns
from raytok.jobs.identity import Identity, as_record, digest
from raytok.jobs.inputs import texts
from raytok.jobs.inputs.files import InputFile, find_files
from raytok.jobs.inputs.pairs import DOCUMENT_ID, QUERY_ID, PairShape
from raytok.jobs.inputs.reading import Reading
from raytok.jobs.job_options import InputOptions, OutputOptions
from raytok.jobs.location import Location
from raytok.jobs.retries import retried
from raytok.jobs.rows import Shape
from raytok.jobs.steps import join
from raytok.options import PoolOptions, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.columns import is_text_type
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.tokenizer import Tokenizer

NO_PART_OF_THE_SCORES = ("queries", "corpus", "run", "device", "token_budget")


@dataclass(frozen=True)
class Input:
    """The files behind one path, and how to read them."""

    files: list[InputFile]
    reading: Reading
    shape: Shape
    first: pa.Table  # the first file's first rows


@dataclass(frozen=True)
class JobPlan:
    command: str
    inputs: dict[str, Input]  # "input"; or "queries", "corpus" and "run"
    tokens: dict[str, Any] | None  # what `tokenize` recorded, if it wrote the input
    output: Location
    tokenizer: Tokenizer
    input_options: InputOptions
    output_options: OutputOptions
    token_options: TokenOptions
    score_options: ScoreOptions
    pool_options: PoolOptions

    @property
    def pair_shape(self) -> PairShape | None:
        shape = self.inputs["input"].shape if "input" in self.inputs else None
        return shape if isinstance(shape, PairShape) else None

    @property
    def keeps_shape(self) -> bool:
        """Whether the output has the input's own rows, where those are not the pairs."""
        return self.output_options.keep_shape and bool(self.pair_shape and self.pair_shape.explodes)

    def columns(self, schema: pa.Schema) -> Columns:
        """Find the roles among the pairs' columns, and refuse pairs that the job cannot use."""
        names, options = schema.names, self.output_options
        columns = self.pair_shape.columns(names) if self.pair_shape else join.COLUMNS
        for name in columns.texts:
            if not is_text_type(kind := schema.field(name).type):
                raise InputError(f"the column {name!r} is {kind}; it must be text")
        if self.command == "tokenize":
            refuse_overwrite(names, list(TOKEN_COLUMNS)[: len(columns.texts)])
        elif not self.keeps_shape:
            refuse_overwrite(names, [options.score_column], "--score-column")
        if options.ranked:
            refuse_overwrite(names, [options.rank_column], "--rank-column")
            if not columns.query_key:
                raise InputError(
                    "the input has neither query ids nor query texts to rank by: tokenize it "
                    "without --drop-text, or name the ids with --query-id-column"
                )
        if options.output_format == "trec":
            for role, found in ((QUERY_ID, columns.query_id), (DOCUMENT_ID, columns.document_id)):
                if found in (None, INPUT_ROW):
                    role = dataclasses.replace(role, required=True)
                    role.require(names, "for a TREC run, the input")
        return columns

    def token_record(self, columns: Columns) -> dict[bytes, str]:
        """For the schema of what `tokenize` writes."""
        record = {
            "format": 1,
            "model": self.tokenizer.files.name,
            "tokenizer": tokenizer_digest(self.tokenizer),
            "options": dataclasses.asdict(self.token_options),
            "columns": dataclasses.astuple(columns),
        }
        return {TOKENS_KEY: json.dumps(record)}

    def identity(self) -> Identity:
        files = self.tokenizer.files
        options = as_record(self.input_options, self.token_options, self.score_options)
        scores = {
            "command": self.command,
            "model": files.name,
            "revision": files.revision or self._local_revision(),
            **{k: v for k, v in options.items() if k not in NO_PART_OF_THE_SCORES},
        }
        stamps = {
            part: [[file.location.path, file.size, file.changed] for file in given.files]
            for part, given in self.inputs.items()
        }
        return Identity(scores, stamps, as_record(self.output_options))

    def _local_revision(self) -> str:
        files = self.tokenizer.files
        paths = folder_files(files) if self.command == "rerank" else {}
        weights = [
            (name, path.stat().st_mtime_ns)
            for name, path in paths.items()
            if path.suffix in (".safetensors", ".bin")
        ]
        return digest([tokenizer_digest(self.tokenizer), files.settings, *weights])


def make_plan(
    command: str,
    input: str | None,
    output: str,
    model: str,
    revision: str | None,
    options: dict[str, Any],
) -> JobPlan:
    choice("command", command, ("rerank", "tokenize"))
    kinds = InputOptions, OutputOptions, TokenOptions, ScoreOptions, PoolOptions
    reading, writing, tokens, scoring, pools = split_options(options, *kinds)
    if len(reading.document_columns) == 1:
        reading = dataclasses.replace(reading, document_column=reading.document_columns[0])
    elif reading.document_columns:
        writing = dataclasses.replace(writing, keep_shape=True)
    if reading.text_column and command == "rerank":
        raise InputError("text_column is for tokenize alone")
    if (writing.ranked or writing.keep_shape) and command == "tokenize":
        raise InputError(
            "top_k, trec, keep_shape and several document columns are for rerank alone"
        )
    location = Location.parse(output)
    inputs, record = open_inputs(input, reading, location)
    if record:
        tokens = _recorded_options(command, record, options)
    tokenizer = Fitter(model, revision, tokens, pairs=not reading.text_column).tokenizer
    if record and record["tokenizer"] != tokenizer_digest(tokenizer):
        raise InputError(f"{input} was tokenized for {record['model']}, not for {model}")
    if command == "rerank":
        read_score_rule(tokenizer.files, scoring)
    plan = JobPlan(
        command, inputs, record, location, tokenizer, reading, writing, tokens, scoring, pools
    )
    shape = plan.pair_shape
    plan.columns(next(shape(inputs["input"].first, 0)).schema if shape else join.SCHEMA)
    return plan


@retried
def open_inputs(
    path: str | None, options: InputOptions, output: Location
) -> tuple[dict[str, Input], dict[str, Any] | None]:
    """Find the files and look at their start, so that a wrong path or column fails at once.

    Also return what `tokenize` recorded, if it wrote them.
    """
    if (path is None) == (options.run is None):
        raise InputError("name either an input or --queries, --corpus and --run")
    if path is None:
        return _open_first_stage(options, output), None
    files = find_files(path, options.input_format, output)
    reading = Reading(PairShape.of(options, None).roles, options)
    first = reading.peek(files[0])
    record = json.loads((first.schema.metadata or {}).get(TOKENS_KEY, "null"))
    shape = PairShape.of(options, record).fitted(first, files[0])
    return {"input": Input(files, reading, shape, first)}, record


def _open_first_stage(options: InputOptions, output: Location) -> dict[str, Input]:
    assert options.queries and options.corpus and options.run
    if len(options.document_columns) > 1:
        raise InputError("--document-column names one column of --corpus, not several")
    document_column = next(iter(options.document_columns), None)
    inputs = {}
    for part, path, id, text, columns in (
        ("queries", options.queries, options.query_id_column, options.query_column, None),
        ("corpus", options.corpus, options.document_id_column, document_column, options.columns),
    ):
        files = find_files(path, options.input_format, output)
        shape = texts.TextShape(f"--{part}", texts.ID.named(id), texts.TEXT.named(text))
        reading = Reading(
            shape.roles, dataclasses.replace(options, columns=columns), ("id", "text")
        )
        inputs[part] = Input(files, reading, shape, reading.peek(files[0]))
        shape.require(inputs[part].first, files[0])
    files, reading = find_files(options.run, "run", output), Reading((), options)
    return inputs | {"run": Input(files, reading, join.LineShape(), reading.peek(files[0]))}


def _recorded_options(command: str, record: dict[str, Any], given: dict[str, Any]) -> TokenOptions:
    if command == "tokenize":
        raise InputError("the input is tokenized already")
    if not record["columns"][1]:
        raise InputError("the input was tokenized as single texts, not as pairs")
    (recorded,) = split_options(record["options"], TokenOptions)
    for name, value in vars(recorded).items():
        if given.get(name, value) != value:
            raise InputError(f"the input was tokenized with {name} {value}, not {given[name]}")
    return recorded


def tokenizer_digest(tokenizer: Tokenizer) -> str:
    return hashlib.sha256(tokenizer.files.tokenizer_path.read_bytes()).hexdigest()
