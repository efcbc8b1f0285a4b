"""Opens the folders that raytok 0.1 wrote. Their parts held the scores beside all other columns."""

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from raytok.errors import InputError
from raytok.jobs import ledger
from raytok.jobs.columns import ERROR, ROW
from raytok.jobs.folder import Claim
from raytok.jobs.identity import Identity, digest, without_defaults
from raytok.jobs.job_options import OutputOptions
from raytok.jobs.location import IO_THREADS, Location
from raytok.jobs.plan import JobPlan, tokenizer_digest

SETTINGS = (
    "config.json",
    "tokenizer_config.json",
    "sentence_bert_config.json",
    "config_sentence_transformers.json",
    "modules.json",
    "chat_template.jinja",
)


def upgrade(plan: JobPlan, stored: dict[str, Any]) -> Identity:
    """Where one of the stored hashes is that of the plan's model or files, they are the same."""
    now, scores = plan.identity(), without_defaults(stored)
    output = {name: scores.pop(name) for name in vars(OutputOptions()) if name in scores}
    scores.pop("device", None)
    if not plan.tokenizer.files.revision and stored["revision"] == _local_revision(plan):
        scores["revision"] = now.scores["revision"]
    stamps = [(path, rest) for part in now.files.values() for path, *rest in part]
    return Identity(scores, now.files if scores.pop("input") == digest(stamps) else {}, output)


def _local_revision(plan: JobPlan) -> str:
    files = plan.tokenizer.files
    folder = sorted(files.tokenizer_path.parent.glob("*.*")) if plan.command == "rerank" else []
    weights = [
        (p.name, p.stat().st_mtime_ns) for p in folder if p.suffix in (".safetensors", ".bin")
    ]
    settings = {name: value for name, value in files.settings.items() if name in SETTINGS}
    return digest([tokenizer_digest(plan.tokenizer), settings, *weights])


def keep_scores(claim: Claim) -> None:
    """Copy the scores out of the parts. Those stay until the new output replaces them."""
    folder, options = claim.folder, OutputOptions(**claim.earlier.output)
    was_exported = options.ranked or options.output_format != "parquet"
    if was_exported and folder.finished:
        raise InputError(
            f"{folder.root} is from raytok 0.1, which kept no scores beside such an output: name "
            "another folder, or pass --overwrite"
        )
    parts = folder.work / "scored" if was_exported else folder.root

    def copy(part: Location) -> None:
        try:
            parquet = pq.ParquetFile(pa.BufferReader(part.read()))
        except pa.ArrowInvalid:  # its upload was cut short
            return
        table = parquet.read([ROW, options.score_column, ERROR])
        table = table.rename_columns([ROW, ledger.SCORE, ERROR])
        ledger.write_scores(folder, table, ledger.entry_of(parquet.metadata)["spans"])

    folder.scores.make_folder()
    with ThreadPoolExecutor(IO_THREADS) as pool:
        list(pool.map(copy, (parts / n for n in parts.names() if n.startswith(folder.prefix))))
