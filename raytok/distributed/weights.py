"""Gets a model's weights to the actors: ahead of them from the hub, or from a local folder."""

from pathlib import Path

from raytok.errors import ModelError
from raytok.models.files import ModelFiles, download

SETTINGS_SUFFIXES = (".json", ".jinja", ".py")
SAFETENSORS = ["model*.safetensors*", "[0-9]*/model*.safetensors*"]
PICKLED = ["pytorch_model*.bin*", "[0-9]*/pytorch_model*.bin*"]


def fetch_weights(files: ModelFiles) -> None:
    """Put a hub model's weights into this machine's cache."""
    folder = download(files.name, files.revision, SAFETENSORS, files.hub)
    if not any(folder.glob(SAFETENSORS[0])):
        download(files.name, files.revision, PICKLED, files.hub)


def folder_files(files: ModelFiles) -> dict[str, Path]:
    """A local model's settings and weights by their relative paths, with its modules' folders.

    Other folders, such as a trainer's checkpoints, are no part of the model.
    """
    root = files.tokenizer_path.parent
    modules = {module.get("path") for module in files.settings.get("modules.json", [])}
    folders = [p for p in root.iterdir() if p.name in modules or p.name.endswith("chat_templates")]
    paths = [*root.iterdir(), *(path for folder in folders for path in folder.rglob("*"))]
    wanted = (*SETTINGS_SUFFIXES, ".safetensors", ".bin")
    return {p.relative_to(root).as_posix(): p for p in sorted(paths) if p.suffix in wanted}


def pack_folder(files: ModelFiles) -> dict[str, bytes]:
    """A local model's files, for nodes that do not share this one's disk."""
    paths = folder_files(files)
    safe = {path.parent for path in paths.values() if path.suffix == ".safetensors"}
    if files.tokenizer_path.parent not in safe:
        raise ModelError(f"{files.name} has no .safetensors weights to send to the cluster's nodes")
    return {
        name: path.read_bytes()
        for name, path in paths.items()
        if path.suffix != ".bin" or path.parent not in safe
    }


def unpack_folder(contents: dict[str, bytes], folder: Path) -> None:
    for name, content in contents.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
