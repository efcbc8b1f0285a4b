"""What decides a job's results, and whether a folder's earlier results still hold."""

import dataclasses
import hashlib
import json
from dataclasses import dataclass
from typing import Any

from raytok.jobs.job_options import InputOptions, OutputOptions
from raytok.options import ChunkOptions, EmbedOptions, Options, ScoreOptions, TokenOptions

Stamp = list[Any]  # a file's path, size, and time of its last change
DEFAULTS = {
    field.name: field.default
    for kind in (
        InputOptions,
        OutputOptions,
        TokenOptions,
        ScoreOptions,
        EmbedOptions,
        ChunkOptions,
    )
    for field in dataclasses.fields(kind)
}


def digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def as_record(*options: Options) -> dict[str, Any]:
    """The options that are not at their defaults. So a record outlives the adding of one."""
    return without_defaults({k: v for given in options for k, v in vars(given).items()})


def without_defaults(record: dict[str, Any]) -> dict[str, Any]:
    kept = {k: v for k, v in record.items() if k not in DEFAULTS or v != DEFAULTS[k]}
    return json.loads(json.dumps(kept))


@dataclass(frozen=True)
class Identity:
    scores: dict[str, Any]  # the command, the model, and the options that decide a row's result
    files: dict[str, list[Stamp]]  # by their part: input, or queries, corpus and run
    output: dict[str, Any]  # the options that only shape the output

    @property
    def output_format(self) -> str:
        return self.output.get("output_format", DEFAULTS["output_format"])

    def conflict(self, earlier: "Identity") -> str | None:
        """Why the earlier job's scores are of no use to this one, if so."""
        for key in self.scores | earlier.scores:
            was, now = (job.scores.get(key, DEFAULTS.get(key)) for job in (earlier, self))
            if was != now:
                return f"another {key.replace('_', ' ')} ({was!r:.70}, now {now!r:.70})"
        if self.files.keys() != earlier.files.keys():
            return "another input"
        for part, stamps in earlier.files.items():
            present = {stamp[0]: stamp for stamp in self.files[part]}
            for stamp in stamps:
                if (found := present.pop(stamp[0], None)) != stamp:
                    change = "has changed" if found else "is no longer part of it"
                    return f"another input ({_shown(stamp[0])} {change})"
            # More texts could mend a null row; more candidates could push scored ones out.
            if present and (part in ("queries", "corpus") or "depth" in self.scores):
                return f"another input ({_shown(min(present))} is new in --{part})"
        return None

    def continuing(self, earlier: "Identity") -> "Identity":
        """With added files last, so that the earlier rows keep their numbers."""
        files = {}
        for part, stamps in earlier.files.items():
            known = {stamp[0] for stamp in stamps}
            files[part] = stamps + [stamp for stamp in self.files[part] if stamp[0] not in known]
        return dataclasses.replace(self, files=files)


def _shown(path: str) -> str:
    return path.partition("?")[0] if "://" in path else path  # a query may hold a signature
