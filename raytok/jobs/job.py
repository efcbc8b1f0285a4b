"""The steps of each command, in their order."""

import dataclasses
import functools
import logging
from typing import Any

import pyarrow as pa

from raytok.distributed.chunk_stage import CHUNK_COLUMNS, ChunkStage
from raytok.distributed.embed_stage import EmbedStage
from raytok.distributed.score_stage import ScoreStage
from raytok.distributed.tokenize_stage import TokenizeStage
from raytok.jobs import format_1
from raytok.jobs.columns import ERROR, INPUT_NUMBER, ROW, TOKEN_COLUMNS, Columns
from raytok.jobs.folder import Claim
from raytok.jobs.inputs.parquet import reader_hints
from raytok.jobs.ledger import Ledger
from raytok.jobs.outputs import EncodedRows, Output, ScoredInputRows, ScoredPairs
from raytok.jobs.plan import JobPlan
from raytok.jobs.report import Span, Tally, summarize, total_tallies
from raytok.jobs.rows import FileReader, Rows
from raytok.jobs.steps import export, join
from raytok.jobs.steps.rank import Ranker, rank_rows
from raytok.jobs.steps.staging import stage_files
from raytok.jobs.workers import Result, Workers
from raytok.options import RUN_A_MODEL

log = logging.getLogger("raytok")


class Job:
    """One run of a job that is not finished yet."""

    def __init__(self, plan: JobPlan, claim: Claim, address: str | None, score_stage: Any) -> None:
        self._plan, self._claim, self._score_stage = plan, claim, score_stage
        self._workers = Workers(claim.folder, address)
        self._repeats = 0
        self._earlier: list[Span] = []
        self.spans: list[Span] = []  # of this run

    def run(self) -> dict[str, Any]:
        """Return the report."""
        plan, files = self._plan, self._plan.tokenizer.files
        self._claim.folder.prepare()
        rows, results = self._run_model() if plan.command in RUN_A_MODEL else self._encode()
        tallies = [Tally(**result["tally"]) for result in results]
        for result, tally in zip(results, tallies, strict=True):
            (self._earlier if result.get("reused") else self.spans).extend(tally.spans)
        return {
            "format": 1,
            "command": plan.command,
            "model": files.name,
            "revision": files.revision,
            "engine": plan.tokenizer.backend,
            "engine_reason": plan.tokenizer.backend_reason,
            "output": str(self._claim.folder.root),
            "rows": rows.count,
            "repeated_rows": self._repeats,
            "steps": dict(self._workers.seconds),
            **summarize(self._earlier, self.spans),
            **total_tallies(tallies),
        }

    def _encode(self) -> tuple[Rows, list[Result]]:
        """Tokenize or chunk."""
        plan = self._plan
        rows, columns = self._pairs()
        rows = self._with_texts(rows)
        fields = list(map(rows.numbering.schema.field, self._carried(rows, columns)))
        stage: functools.partial[Any]
        if plan.command == "chunk":
            added = [pa.field(INPUT_NUMBER, pa.int64()), *CHUNK_COLUMNS]
            fields = [field for field in fields if field.name != columns.text]
            fields += [f for f in added if f.name != "text" or not plan.output_options.drop_text]
            stage = functools.partial(
                ChunkStage, plan.tokenizer, *columns.texts, **vars(plan.chunk_options)
            )
        else:
            fields += list(TOKEN_COLUMNS.items())[: len(columns.texts)]
            stage = functools.partial(
                TokenizeStage, plan.tokenizer, *columns.texts, token_options=plan.token_options
            )
        output = EncodedRows(rows.numbering, columns, pa.schema(fields), stage)
        record = plan.token_record(columns) if plan.command == "tokenize" else {}
        destination = self._destination(output.schema, record)
        self._claim.begin()
        at_once = plan.pool_options.tokenizers
        return rows, export.export_in_order(self._workers, rows, output, destination, None, at_once)

    def _run_model(self) -> tuple[Rows, list[Result]]:
        """Rerank or embed."""
        workers, options = self._workers, self._plan.output_options
        if self._claim.format == 1:
            format_1.keep_scores(self._claim)
        ledger = Ledger(self._claim.folder)
        if not ledger.entries:
            self._check_fit()
        rows, columns = self._pairs()
        is_trec = options.output_format == "trec"
        if is_trec:
            export.check_ids(workers, rows, columns)
        if ledger.rows < rows.count or not (is_trec or options.drop_text):
            rows = self._with_texts(rows)
        output, destination = self._scored_output(rows, columns)
        ranker = Ranker(columns, options.top_k, is_trec) if options.ranked else None
        export.try_first_rows(rows, output, destination, ranker, self._plan.result.type)
        self._claim.begin()
        self._score(rows, columns, ledger)
        if not ranker:
            return rows, export.export_in_order(workers, rows, output, destination, ledger)
        assert isinstance(output, ScoredPairs)
        ranks = rank_rows(workers, rows, ledger, ranker)
        self._repeats += ranks.repeats
        rank_column = options.rank_column
        return rows, export.export_ranked(workers, rows, output, destination, ranks, rank_column)

    def _stage(self, part: str) -> Rows:
        given = self._plan.inputs[part]
        by_path = {file.location.path: file for file in given.files}
        files = [by_path[stamp[0]] for stamp in self._claim.identity.files[part]]
        return stage_files(self._workers, part, files, given.reading, given.shape, given.first)

    def _pairs(self) -> tuple[Rows, Columns]:
        """Those of a run still lack their texts."""
        if "run" in self._plan.inputs:
            depth = self._plan.input_options.depth
            rows, self._repeats = join.run_lines(self._workers, self._stage("run"), depth)
        else:
            rows = self._stage("input")
        columns = self._plan.columns(rows.numbering.stored)
        numbering = dataclasses.replace(rows.numbering, vital=columns.texts + columns.ids)
        return dataclasses.replace(rows, numbering=numbering), columns

    def _with_texts(self, rows: Rows) -> Rows:
        if "run" in self._plan.inputs and rows.count:
            for side, (_, part) in join.SIDES.items():
                rows = join.add_texts(self._workers, rows, side, self._stage(part))
        return rows

    def _carried(self, rows: Rows, columns: Columns) -> list[str]:
        """The pairs' columns that reach the output."""
        options = self._plan.output_options
        if options.output_format == "trec":
            return list(dict.fromkeys([*columns.ids, ROW, ERROR]))
        dropped = [n for n in columns.texts if n not in columns.ids] if options.drop_text else []
        dropped += TOKEN_COLUMNS if self._plan.tokens else []
        return [name for name in rows.numbering.schema.names if name not in dropped]

    def _scored_output(self, rows: Rows, columns: Columns) -> tuple[Output, export.Destination]:
        options, shape, reader = (
            self._plan.output_options,
            self._plan.pair_shape,
            rows.numbering.reader,
        )
        output: Output
        if self._plan.keeps_shape:
            assert shape and isinstance(reader, FileReader)
            output = ScoredInputRows(
                reader, shape, rows.input_schema, options.score_column, options.drop_text
            )
        else:
            carried, result = self._carried(rows, columns), self._plan.result
            output = ScoredPairs(rows.numbering, columns, carried, result.name, result.type)
        schema = output.schema
        if options.ranked:
            schema = schema.append(pa.field(options.rank_column, pa.int32()))
        if options.output_format == "trec":
            names = [*columns.ids, options.rank_column, options.score_column]
            schema = pa.schema(map(schema.field, names))
        return output, self._destination(schema, {})

    def _destination(self, schema: pa.Schema, metadata: dict[bytes, str]) -> export.Destination:
        if given := self._plan.inputs.get("input"):
            metadata = reader_hints(given.first.schema, schema) | metadata
        output_format = self._plan.output_options.output_format
        return export.Destination(self._claim.folder, output_format, schema.with_metadata(metadata))

    def _stages(self) -> Any:
        from raytok.distributed.datasets import Stages  # it loads Ray Data

        plan = self._plan
        stage = self._score_stage or (EmbedStage if plan.command == "embed" else ScoreStage)
        return Stages(
            plan.tokenizer, plan.token_options, plan.model_options, plan.pool_options, stage
        )

    def _check_fit(self) -> None:
        from raytok.jobs.steps.score import check_fit

        check_fit(self._stages(), self._workers.address)

    def _score(self, rows: Rows, columns: Columns, ledger: Ledger) -> None:
        earlier = set(ledger.entries)
        done, total = f"{ledger.rows:,}", f"{rows.count:,}"
        if ledger.rows < rows.count:
            from raytok.jobs.steps.score import score_rows

            if earlier:
                log.warning("Resuming: %s of %s rows are done, in %s.", done, total, ledger.dtype())
            tokenized = bool(self._plan.tokens)
            score_rows(self._workers, rows, columns, tokenized, self._stages(), ledger)
        elif earlier:
            log.warning("Exporting from the %s kept scores; no model is loaded.", done)
        ledger.dtype()  # refuses a mix
        for name, entry in ledger.entries.items():
            (self._earlier if name in earlier else self.spans).extend(entry["spans"])
        ledger.compact(self._workers, getattr(self._plan.result.type, "list_size", 1))
