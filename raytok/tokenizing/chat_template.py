"""Renders a model's chat template around a query and a document."""

import datetime
import json
import re
from typing import Any, NoReturn

import jinja2
import jinja2.nodes
from jinja2.sandbox import ImmutableSandboxedEnvironment

from raytok.errors import ModelError
from raytok.models.settings import Chat

QUERY_MARK, DOCUMENT_MARK = "\U0010fffeq\U0010fffe", "\U0010fffed\U0010fffe"  # noncharacters
# These choose among messages, and pass a text on as it is.
PASSIVE_FILTERS = ("selectattr", "rejectattr", "map", "first", "last", "list", "default", "length")


class _Inspected(Exception):
    pass


class _Sealed(str):
    """A text that a template may print or join to others, but not look into."""

    def _refuse(self, *_: Any) -> NoReturn:
        raise _Inspected

    __eq__ = __ne__ = __len__ = __contains__ = __getitem__ = __iter__ = _refuse
    __hash__ = str.__hash__

    def __getattribute__(self, name: str) -> Any:
        if not name.startswith("_") and hasattr(str, name):
            raise _Inspected
        return super().__getattribute__(name)

    def __add__(self, other: str) -> "_Sealed":
        return _Sealed("".join((self, other)))

    def __radd__(self, other: str) -> "_Sealed":
        return _Sealed("".join((other, self)))


class ChatTemplate:
    """The prompt is the system's message; the texts have the roles `query` and `document`."""

    def __init__(self, chat: Chat, prompt: str) -> None:
        self._chat, self._prompt = chat, prompt
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        environment.filters["tojson"] = _to_json
        environment.globals |= {"raise_exception": _raise, "strftime_now": _now}
        # transformers' tag only marks the assistant's part.
        source = re.sub(r"({%-?\s*(?:end)?)generation(\s*-?%})", r"\1with\2", chat.template)
        try:
            self._tree = environment.parse(source)
            self._template = environment.from_string(source)
        except jinja2.TemplateError as error:
            raise ModelError(f"the model's chat template is malformed: {error}") from None
        usual = self.render("a", "b")
        if usual in (self.render("xy", "b"), self.render("a", "xy")):
            raise ModelError(
                "the model's chat template does not show the messages of both the roles 'query' "
                "and 'document', so it cannot rerank"
            )

    def render(self, query: str, document: str) -> str:
        turns = [("system", self._prompt)] * bool(self._prompt)
        turns += [("query", query), ("document", document)]
        structured = self._chat.structured
        messages = [
            {"role": role, "content": [{"type": "text", "text": text}] if structured else text}
            for role, text in turns
        ]
        try:
            return self._template.render(self._chat.variables | {"messages": messages})
        except (jinja2.TemplateError, LookupError, TypeError, ValueError) as error:
            raise ModelError(f"the model's chat template fails on a pair: {error}") from None

    def literals(self) -> list[str] | None:
        """What stands before, between and after the two texts; None if that depends on them."""
        for node in self._tree.find_all(jinja2.nodes.Filter):
            if node.name not in PASSIVE_FILTERS or (node.name == "map" and node.args):
                return None
        try:
            text = self.render(_Sealed(QUERY_MARK), _Sealed(DOCUMENT_MARK))
        except _Inspected:
            return None
        parts = re.split(f"({QUERY_MARK}|{DOCUMENT_MARK})", text)
        return parts[::2] if parts[1::2] == [QUERY_MARK, DOCUMENT_MARK] else None


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _now(format: str) -> str:
    return datetime.datetime.now().strftime(format)
