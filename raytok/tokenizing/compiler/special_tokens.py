"""What every engine needs from tokenizer.json: added tokens, templates and the padding id."""

from dataclasses import dataclass

from raytok.tokenizing.compiler.fields import Field
from raytok.tokenizing.template import Template


@dataclass(frozen=True)
class AddedToken:
    content: str
    id: int
    single_word: bool
    lstrip: bool
    rstrip: bool
    normalized: bool
    special: bool


def parse_added_tokens(root: Field) -> list[AddedToken]:
    flags = ("single_word", "lstrip", "rstrip", "normalized", "special")
    return [
        AddedToken(
            entry["content"].read(str), entry["id"].read(int), *(entry[f].read(bool) for f in flags)
        )
        for entry in root["added_tokens"].entries([])
    ]


def parse_pad_id(root: Field) -> int:
    if root["padding"].value is not None:
        return root["padding"]["pad_id"].read(int)
    named = (t.id for t in parse_added_tokens(root) if t.content.lower() in ("<pad>", "[pad]"))
    return next(named, 0)


def parse_templates(root: Field) -> tuple[Template, Template]:
    """Return the templates for one text and for a pair."""
    # ByteLevel only adjusts character offsets.
    steps = [
        step
        for step in root["post_processor"].steps("processors")
        if step["type"].read(str) != "ByteLevel"
    ]
    if not steps:
        return Template(), Template(types=[0, 1])
    step, kind = steps[-1], steps[-1]["type"].value
    if len(steps) > 1:
        step.unsupported("a second template")
    if kind == "TemplateProcessing":
        return _template(step, "single", "A"), _template(step, "pair", "AB")
    if kind not in ("BertProcessing", "RobertaProcessing"):
        step.unsupported(f"the post-processor {kind}")
    cls, sep = ([_token_id(step[name])] for name in ("cls", "sep"))
    single = Template(cls, [], sep, [0] * 4)
    if kind == "BertProcessing":
        return single, Template(cls, sep, sep, [0, 0, 0, 1, 1])
    return single, Template(cls, sep * 2, sep, [0] * 6)


def _token_id(field: Field) -> int:
    if len(field.entries()) != 2:
        field.expected("a token and its id")
    return field.entries()[1].read(int)


def _template(step: Field, name: str, texts: str) -> Template:
    groups: list[list[int]] = [[]]
    types: list[int] = []
    seen = ""
    for entry in step[name].entries():
        if entry["Sequence"].value is None:
            token = entry["SpecialToken"]
            ids = step["special_tokens"][token["id"].read(str)]["ids"].entries()
            groups[-1] += [field.read(int) for field in ids]
            types += [token["type_id"].read(int)] * len(ids)
            continue
        seen += entry["Sequence"]["id"].read(str)
        for _ in range(1 if texts == "AB" else 2):  # a single text has an empty second one
            groups.append([])
            types.append(entry["Sequence"]["type_id"].read(int))
    if seen != texts or len(groups) != 3:
        step[name].unsupported(f"a template whose texts are not {', '.join(texts)}")
    return Template(groups[0], groups[1], groups[2], types)
