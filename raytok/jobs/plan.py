"""Everything about a job that can be checked from its options and the start of its files."""

import dataclasses
import functools
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raytok.checks import choice
from raytok.distributed.blocks import refuse_overwrite
from raytok.distributed.chunk_stage import CHUNK_COLUMNS, ChunkStage
from raytok.distributed.weights import folder_files
from raytok.errors import InputError
from raytok.inference.score_rule import check_embedder, read_score_rule
from raytok.jobs.columns import INPUT_NUMBER, INPUT_ROW, TOKEN_COLUMNS, TOKENS_KEY, Columns
from raytok.jobs.identity import Identity, as_record, digest
from raytok.jobs.inputs import texts
from raytok.jobs.inputs.files import InputFile, find_files
from raytok.jobs.inputs.pairs import DOCUMENT_ID, QUERY_ID, PairShape
from raytok.jobs.inputs.reading import Reading
from raytok.jobs.job_options import COMMAND_OPTIONS, InputOptions, OutputOptions
from raytok.jobs.location import Location
from raytok.jobs.retries import retried
from raytok.jobs.rows import Shape
from raytok.jobs.steps import join
from raytok.options import (
    DEFAULT_EMBEDDER,
    DEFAULT_MODEL,
    RUN_A_MODEL,
    TAKE_PAIRS,
    ChunkOptions,
    EmbedOptions,
    PoolOptions,
    ScoreOptions,
    TokenOptions,
    split_options,
)
from raytok.tokenizing.columns import is_text_type
from raytok.tokenizing.fitting import Fitter, for_embedding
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
    model_options: Any  # ScoreOptions, or for `embed` EmbedOptions
    chunk_options: ChunkOptions
    pool_options: PoolOptions

    @functools.cached_property
    def result(self) -> pa.Field:
        """The column that the model's stage adds."""
        if self.command != "embed":
            return pa.field(self.output_options.score_column, pa.float32())
        size = check_embedder(self.tokenizer.files, self.model_options)
        return pa.field(self.output_options.embedding_column, pa.list_(pa.float32(), size))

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
        elif self.command == "chunk":
            others = [name for name in names if name != columns.text]
            refuse_overwrite(others, [INPUT_NUMBER, *CHUNK_COLUMNS.names])
        elif self.command == "embed":
            refuse_overwrite(names, [self.result.name], "--embedding-column")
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
        options = as_record(self.input_options, self.token_options, self.model_options)
        options |= as_record(self.chunk_options)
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
        paths = folder_files(files) if self.command in RUN_A_MODEL else {}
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
    model: str | None,
    revision: str | None,
    options: dict[str, Any],
) -> JobPlan:
    choice("command", command, COMMAND_OPTIONS)
    reading, writing, tokens, running, chunking, pools = _split(command, options)
    takes_pairs = command in TAKE_PAIRS
    model = model or (DEFAULT_MODEL if takes_pairs else DEFAULT_EMBEDDER)
    if not takes_pairs:
        if reading.run or reading.document_column or reading.query_column:
            raise InputError(f"{command} takes single texts: name their column with text_column")
        reading = dataclasses.replace(reading, text_column=reading.text_column or "text")
    if len(reading.document_columns) == 1:
        reading = dataclasses.replace(reading, document_column=reading.document_columns[0])
    elif reading.document_columns:
        writing = dataclasses.replace(writing, keep_shape=True)
    if reading.text_column and command == "rerank":
        raise InputError("rerank takes pairs, so it has no text_column")
    if (writing.ranked or writing.keep_shape) and command != "rerank":
        raise InputError(
            "top_k, trec, keep_shape and several document columns are for rerank alone"
        )
    location = Location.parse(output)
    inputs, record = open_inputs(input, reading, location, takes_pairs)
    if record:
        tokens = _recorded_options(command, record, options)
    found = for_embedding(model, revision) if command == "embed" else model
    tokenizer = Fitter(found, revision, tokens, pairs=not reading.text_column).tokenizer
    if record and record["tokenizer"] != tokenizer_digest(tokenizer):
        raise InputError(f"{input} was tokenized for {record['model']}, not for {model}")
    if command == "rerank":
        read_score_rule(tokenizer.files, running)
    if command == "chunk":
        ChunkStage(tokenizer, **vars(chunking))  # checks the limits
    plan = JobPlan(
        command,
        inputs,
        record,
        location,
        tokenizer,
        reading,
        writing,
        tokens,
        running,
        chunking,
        pools,
    )
    shape = plan.pair_shape
    plan.columns(next(shape(inputs["input"].first, 0)).schema if shape else join.SCHEMA)
    return plan


def _split(command: str, options: dict[str, Any]) -> list[Any]:
    """One of each kind of options; a kind that the command lacks has its defaults."""
    kinds = list(COMMAND_OPTIONS[command].values())
    if command == "tokenize":  # run_job lets one set of arguments serve it and rerank
        kinds.append(ScoreOptions)
    given = dict(zip(kinds, split_options(options, *kinds), strict=True))
    running = EmbedOptions if command == "embed" else ScoreOptions
    wanted = (InputOptions, OutputOptions, TokenOptions, running, ChunkOptions, PoolOptions)
    return [given.get(kind) or kind() for kind in wanted]


@retried
def open_inputs(
    path: str | None, options: InputOptions, output: Location, takes_ids: bool = True
) -> tuple[dict[str, Input], dict[str, Any] | None]:
    """Find the files and look at their start, so that a wrong path or column fails at once.

    Also return what `tokenize` recorded, if it wrote them and the command `takes_ids`.
    """
    if (path is None) == (options.run is None):
        raise InputError("name either an input or --queries, --corpus and --run")
    if path is None:
        return _open_first_stage(options, output), None
    files = find_files(path, options.input_format, output)
    reading = Reading(PairShape.of(options, None).roles, options)
    first = reading.peek(files[0])
    record = json.loads((first.schema.metadata or {}).get(TOKENS_KEY, "null"))
    record = record if takes_ids else None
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
