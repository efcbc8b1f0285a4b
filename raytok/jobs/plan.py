"""Everything about a job that can be checked before Ray starts."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from raytok.checks import choice
from raytok.distributed.blocks import refuse_overwrite
from raytok.errors import InputError
from raytok.inference.score_rule import read_score_rule
from raytok.jobs.inputs.candidates import INPUT_ROW
from raytok.jobs.inputs.pairs import DOCUMENT_ID, QUERY_ID, TOKENS_KEY, Pairs, open_pairs
from raytok.jobs.job_options import InputOptions, OutputOptions
from raytok.jobs.location import Location
from raytok.options import PoolOptions, ScoreOptions, TokenOptions, split_options
from raytok.tokenizing.fitting import Fitter
from raytok.tokenizing.tokenizer import Tokenizer

TOKEN_COLUMNS = {"input_ids": pa.list_(pa.int32()), "pair_start": pa.int32()}


@dataclass(frozen=True)
class Plan:
    command: str
    pairs: Pairs
    output: Location
    tokenizer: Tokenizer
    input_options: InputOptions
    output_options: OutputOptions
    token_options: TokenOptions
    score_options: ScoreOptions
    pool_options: PoolOptions

    @property
    def group_column(self) -> str | None:
        return self.pairs.columns.query_id or self.pairs.columns.text

    @property
    def dropped(self) -> tuple[str, ...]:
        """The columns that the first pass leaves behind."""
        texts = self.pairs.columns.texts if self.output_options.drop_text else []
        if self.output_options.ranked:  # without ids, the query's text tells queries apart
            texts = [name for name in texts if name != self.group_column]
        return (*texts, *(TOKEN_COLUMNS if self.pairs.tokens else ()))

    def added(self) -> dict[str, pa.DataType]:
        if self.command == "rerank":
            return {self.output_options.score_column: pa.float32()}
        return dict(list(TOKEN_COLUMNS.items())[: len(self.pairs.columns.texts)])

    def check_names(self, names: list[str]) -> None:
        flags = (
            {self.output_options.score_column: "--score-column"} if self.command == "rerank" else {}
        )
        if self.output_options.ranked:
            flags[self.output_options.rank_column] = "--rank-column"
        for name in set(flags).intersection(names):
            raise InputError(
                f"the input has a column {name!r} already: name the new one with {flags[name]}"
            )
        refuse_overwrite(names, self.added())

    def part_schema(self, source: pa.Schema) -> pa.Schema:
        """The schema of the first pass's files."""
        fields = [field for field in source if field.name not in self.dropped]
        metadata = None
        if self.command == "tokenize":
            record = {
                "format": 1,
                "model": self.tokenizer.files.name,
                "tokenizer": _digest(self.tokenizer),
                "options": dataclasses.asdict(self.token_options),
                "columns": dataclasses.astuple(self.pairs.columns),
            }
            metadata = {TOKENS_KEY: json.dumps(record)}
        return pa.schema([*fields, *self.added().items()], metadata)

    def identity(self) -> dict[str, Any]:
        """All that decides the results. Runs that differ in any of it must not share a folder."""
        files = self.tokenizer.files
        folder = [] if files.revision else sorted(files.tokenizer_path.parent.glob("*.*"))
        weights = [
            p for p in folder if p.suffix in (".safetensors", ".bin") and self.command == "rerank"
        ]
        stamps = [(file.location.path, file.stamp) for file in self.pairs.files]
        paths = dict.fromkeys(("queries", "corpus", "run"))  # `input` has them, in full
        return {
            "command": self.command,
            "model": files.name,
            "revision": files.revision
            or _hash(
                [
                    _digest(self.tokenizer),
                    files.settings,
                    *((p.name, p.stat().st_mtime_ns) for p in weights),
                ]
            ),
            "input": _hash(stamps),
            **dataclasses.asdict(self.input_options) | paths,
            **dataclasses.asdict(self.output_options),
            **dataclasses.asdict(self.token_options),
            **dataclasses.asdict(self.score_options) | {"token_budget": None},
        }


def make_plan(
    command: str,
    input: str | None,
    output: str,
    model: str,
    revision: str | None,
    options: dict[str, Any],
) -> Plan:
    choice("command", command, ("rerank", "tokenize"))
    kinds = InputOptions, OutputOptions, TokenOptions, ScoreOptions, PoolOptions
    reading, writing, tokens, scoring, pools = split_options(options, *kinds)
    if (reading.text_column and command == "rerank") or (writing.ranked and command == "tokenize"):
        raise InputError("text_column is for tokenize alone; top_k and trec are for rerank alone")
    location = Location.parse(output)
    pairs = open_pairs(input, reading, location)
    if writing.output_format == "trec":
        for role, found in (
            (QUERY_ID, pairs.columns.query_id),
            (DOCUMENT_ID, pairs.columns.document_id),
        ):
            if found in (None, INPUT_ROW):
                dataclasses.replace(role, required=True).require(
                    pairs.names, "for a TREC run, the input"
                )
    if pairs.tokens:
        tokens = _recorded_options(command, pairs.tokens, options)
    tokenizer = Fitter(model, revision, tokens).tokenizer
    if pairs.tokens and pairs.tokens["tokenizer"] != _digest(tokenizer):
        raise InputError(f"{input} was tokenized for {pairs.tokens['model']}, not for {model}")
    if command == "rerank":
        read_score_rule(tokenizer.files, scoring)
    plan = Plan(command, pairs, location, tokenizer, reading, writing, tokens, scoring, pools)
    plan.check_names(pairs.names)
    return plan


def _recorded_options(command: str, record: dict[str, Any], given: dict[str, Any]) -> TokenOptions:
    if command == "tokenize":
        raise InputError("the input is tokenized already")
    if not record["columns"][1]:
        raise InputError("the input was tokenized as single texts, not as pairs")
    for name, value in record["options"].items():
        if given.get(name, value) != value:
            raise InputError(f"the input was tokenized with {name} {value}, not {given[name]}")
    return TokenOptions(**record["options"])


def _digest(tokenizer: Tokenizer) -> str:
    return hashlib.sha256(tokenizer.files.tokenizer_path.read_bytes()).hexdigest()


def _hash(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
