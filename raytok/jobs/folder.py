"""The output folder: whose it is, and whether it is finished. docs/commands.md has its layout."""

import contextlib
import fcntl
import json
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from raytok.errors import InputError, JobError
from raytok.jobs.location import Location

FORMAT = 1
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
    def prefix(self) -> str:
        return f"part-{self.token}-"

    @property
    def finished(self) -> bool:
        return (self.root / SUCCESS).exists()

    @property
    def report(self) -> dict[str, Any]:
        return json.loads((self.root / REPORT).read())

    def writing(self, target: Location) -> Any:
        return target.writing(self.work / "drafts")

    def write_json(self, target: Location, value: Any) -> None:
        with self.writing(target) as file:
            file.write(json.dumps(value, indent=1).encode())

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

    def remove_results(self, output_format: str) -> None:
        for name in self.root.names():
            if name.startswith(self.prefix) or name == EXPORTS.get(output_format):
                (self.root / name).remove()

    def finish(self, report: dict[str, Any]) -> None:
        self.write_json(self.root / REPORT, report)
        self.write_json(self.root / SUCCESS, {"rows": report["rows"]})
        self.work.remove()


@contextlib.contextmanager
def claim(root: Location, identity: dict[str, Any], overwrite: bool) -> Iterator[Folder]:
    """Open the folder for the job that `identity` describes, and keep other local runs out."""
    if root.info().is_file:
        raise InputError(f"the output {root} is a file; it must be a folder")
    manifest_file, identity = root / WORK / MANIFEST, json.loads(json.dumps(identity))
    if not manifest_file.exists():
        _refuse_foreign(root, identity, overwrite)
    (root / WORK).make_folder()
    with _locked(root):
        if manifest_file.exists():
            manifest = _read_manifest(manifest_file)
            folder, before = Folder(root, manifest["token"]), manifest["identity"]
            changed = [key for key in identity if before.get(key) != identity[key]]
            if not changed and not (overwrite and folder.finished):
                yield folder
                return
            if not overwrite and (folder.finished or (folder.work / "checkpoints").names()):
                was, now = before.get(changed[0]), identity[changed[0]]
                values = "" if changed[0] == "input" else f" ({was!r:.70}, now {now!r:.70})"
                raise InputError(
                    f"{root} holds results for another {changed[0].replace('_', ' ')}{values}: "
                    "name another folder, or pass --overwrite"
                )
            # In this order, a removal that is cut short leaves a folder that is plainly unfinished.
            for location in (root / SUCCESS, root / REPORT, folder.work):
                location.remove()
            folder.remove_results(before["output_format"])
            _refuse_foreign(root, identity, True)
        folder = Folder(root, secrets.token_hex(4))
        folder.prepare()
        folder.write_json(
            manifest_file, {"format": FORMAT, "token": folder.token, "identity": identity}
        )
        yield folder


def _refuse_foreign(root: Location, identity: dict[str, Any], overwrite: bool) -> None:
    ours = (SUCCESS, REPORT, EXPORTS.get(identity["output_format"]))
    for name in root.names():
        if name in ours:
            raise InputError(
                f"{root / name} is not raytok's, and is in the way: name another folder"
            )
        if not overwrite and name != WORK and not name.startswith("."):
            raise InputError(
                f"the output folder {root} is not empty (it holds {name}): name another, or pass "
                "--overwrite to write beside what is there"
            )


def _read_manifest(file: Location) -> dict[str, Any]:
    try:
        manifest = json.loads(file.read())
        if manifest["format"] > FORMAT:
            raise InputError(f"{file} was written by a newer raytok")
        if manifest["token"].isalnum() and "output_format" in manifest["identity"]:
            return manifest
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
