"""The output folder: whose it is, and whether it is finished. docs/commands.md has its layout."""

import contextlib
import dataclasses
import fcntl
import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from raytok.errors import InputError, JobError
from raytok.jobs.identity import Identity
from raytok.jobs.location import Location
from raytok.jobs.retries import retried

FORMAT = 2
WORK, MANIFEST, SUCCESS, REPORT = "_raytok", "job.json", "_SUCCESS", "_report.json"
EXPORTS = {"jsonl": "results.jsonl", "trec": "run.trec"}


def could_be_result(name: str) -> bool:
    return name.startswith("part-") or name in EXPORTS.values()


def refuse_unfinished(folder: Location) -> None:
    if (folder / WORK / MANIFEST).exists() and not (folder / SUCCESS).exists():
        raise InputError(f"{folder} is the output of a job that has not finished")


@dataclass(frozen=True)
class Folder:
    """A claimed folder. Every Parquet file of the job's has `token` in its name."""

    root: Location
    token: str

    @property
    def work(self) -> Location:
        """What is of no use once the job has finished."""
        return self.root / WORK / self.token

    @property
    def scores(self) -> Location:
        """What stays, for another export."""
        return self.root / WORK / f"scores-{self.token}"

    @property
    def prefix(self) -> str:
        return f"part-{self.token}-"

    @property
    @retried
    def finished(self) -> bool:
        return (self.root / SUCCESS).exists()

    @property
    def has_results(self) -> bool:
        made = (*self.scores.names(), *(self.work / "scored").names(), *self.root.names())
        return self.finished or any(name.startswith(("scores-", self.prefix)) for name in made)

    @property
    def report(self) -> dict[str, Any]:
        return (self.root / REPORT).read_json()

    def writing(self, target: Location) -> Any:
        return target.writing(self.work / "drafts")

    @retried
    def write_json(self, target: Location, value: Any) -> None:
        with self.writing(target) as file:
            file.write(json.dumps(value).encode())

    def check_shared(self) -> None:
        """Fail on a node that sees another folder at this path, or none."""
        if not (self.work / "mark").exists():
            raise JobError(
                f"a worker does not see the output folder {self.root}, so its files would be lost "
                "with the node: name shared storage, such as s3://..."
            )

    def prepare(self) -> None:
        (self.work / "drafts").remove()
        (self.work / "drafts").make_folder()
        self.write_json(self.work / "mark", self.token)

    def remove_output(self, output_format: str) -> None:
        # In this order, a removal that is cut short leaves a folder that is plainly unfinished.
        for location in (self.root / SUCCESS, self.root / REPORT, self.work / "export"):
            location.remove()
        for name in self.root.names():
            if name.startswith(self.prefix) or name == EXPORTS.get(output_format):
                (self.root / name).remove()

    def record(self, identity: Identity) -> None:
        manifest = {"format": FORMAT, "token": self.token, **dataclasses.asdict(identity)}
        self.write_json(self.root / WORK / MANIFEST, manifest)

    @retried
    def finish(self, report: dict[str, Any]) -> None:
        with self.writing(self.root / REPORT) as file:
            file.write(json.dumps(report, indent=1).encode())
        self.write_json(self.root / SUCCESS, {"rows": report["rows"]})
        self.work.remove()


@dataclass(frozen=True)
class Claim:
    folder: Folder
    identity: Identity  # with the files in the order that numbers the rows
    earlier: Identity  # of the job that the folder holds
    format: int = FORMAT

    @property
    def is_done(self) -> bool:
        return self.identity == self.earlier and self.folder.finished

    def begin(self) -> None:
        """Give up the earlier output, if it differs from the one to come."""
        if self.identity != self.earlier or self.format != FORMAT:
            self.folder.remove_output(self.earlier.output_format)
            self.folder.record(self.identity)


@contextlib.contextmanager
def claim(
    root: Location, identity: Identity, overwrite: bool, upgrade: Callable[[Any], Identity]
) -> Iterator[Claim]:
    """Open the folder for a job, and keep other local runs out.

    `upgrade` gives the identity that a manifest of format 1 stands for.
    """
    if root.info().is_file:
        raise InputError(f"the output {root} is a file; it must be a folder")
    manifest = root / WORK / MANIFEST
    if not manifest.exists():
        _refuse_foreign(root, identity, overwrite)
    (root / WORK).make_folder()
    with _locked(root):
        if manifest.exists():
            token, earlier, format = _read_manifest(manifest, upgrade)
            folder, conflict = Folder(root, token), identity.conflict(earlier)
            if not conflict and not (overwrite and folder.finished):
                if identity.output_format != earlier.output_format:
                    _refuse_in_the_way(root, [EXPORTS.get(identity.output_format)])
                yield Claim(folder, identity.continuing(earlier), earlier, format)
                return
            if not overwrite and folder.has_results:
                raise InputError(
                    f"{root} holds results for {conflict}: name another folder, or pass --overwrite"
                )
            folder.remove_output(earlier.output_format)
            folder.work.remove()
            folder.scores.remove()
            _refuse_foreign(root, identity, True)
        folder = Folder(root, secrets.token_hex(4))
        folder.prepare()
        folder.record(identity)
        yield Claim(folder, identity, identity)


def _refuse_in_the_way(root: Location, ours: list[str | None]) -> None:
    if taken := set(root.names()).intersection(ours):
        raise InputError(
            f"{root / min(taken)} is not raytok's, and is in the way: name another folder"
        )


def _refuse_foreign(root: Location, identity: Identity, overwrite: bool) -> None:
    _refuse_in_the_way(root, [SUCCESS, REPORT, EXPORTS.get(identity.output_format)])
    others = [name for name in root.names() if name != WORK and not name.startswith(".")]
    if others and not overwrite:
        raise InputError(
            f"the output folder {root} is not empty (it holds {others[0]}): name another, or pass "
            "--overwrite to write beside what is there"
        )


def _read_manifest(file: Location, upgrade: Callable[[Any], Identity]) -> tuple[str, Identity, int]:
    try:
        manifest = file.read_json()
        token, format = manifest["token"], manifest["format"]
        if format > FORMAT:
            raise InputError(f"{file} was written by a newer raytok")
        if token.isalnum() and format == 1:
            return token, upgrade(manifest["identity"]), format
        if token.isalnum():
            parts = (dict(manifest[field.name]) for field in dataclasses.fields(Identity))
            return token, Identity(*parts), format
    except (json.JSONDecodeError, UnicodeError, LookupError, TypeError, AttributeError):
        pass
    raise InputError(f"{file} is damaged: name another output folder")


@contextlib.contextmanager
def _locked(root: Location) -> Iterator[None]:
    if not root.is_local:
        yield
        return
    with open((root / WORK / "lock").path, "w") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise JobError(f"another raytok job is writing to {root}") from None
        yield
