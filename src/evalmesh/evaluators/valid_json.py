"""Check that an output is JSON, and that it fits a schema."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

from msgspec.structs import replace

from evalmesh.core.binding import Binding
from evalmesh.core.errors import BadInput
from evalmesh.core.outcome import Score
from evalmesh.core.plain import NotJson, decode, encode, is_missing
from evalmesh.evaluators.builtin import BuiltIn

# jsonschema checks these only with packages that evalmesh does not install, and otherwise passes anything.
_OPTIONAL_FORMATS = frozenset(
    {"duration", "iri", "iri-reference", "json-pointer", "relative-json-pointer", "uri-template"}
)


class ValidJson(BuiltIn):
    """1 if the output is JSON, and fits `schema`, a JSON Schema, if there is one.

    The output is text, or a value that is parsed already, such as a dict.

        ValidJson({"type": "object", "required": ["id"]}).score(output='{"id": 7}')
    """

    def __init__(self, schema: dict[str, Any] | None = None, **options: Any) -> None:
        super().__init__(**options)
        self.schema = schema
        if schema is not None:
            _check_schema(schema)

    def _binding(self) -> Binding:
        return replace(super()._binding(), may_be_structured=self.schema is not None)

    def score(self, output: object) -> Any:
        if is_missing(output):
            raise BadInput(f"output is {output}, so there is nothing to check.")
        try:
            value = decode(output if isinstance(output, str | bytes) else encode(output))
        except NotJson as error:
            raise BadInput(f"output must be text or a JSON value: {error}.") from None
        except ValueError as error:
            return Score(0.0, reasoning=f"The output is not JSON: {error}.")
        if self.schema is not None and (problem := next(self._validator.iter_errors(value), None)):
            return Score(0.0, reasoning=f"{problem.json_path}: {problem.message}")
        return 1.0

    @cached_property
    def _validator(self) -> Any:
        from jsonschema import Draft202012Validator, validators
        from referencing import Registry

        draft = validators.validator_for(self.schema or {})
        kind = validators.extend(draft, {"pattern": _check_pattern})  # type: ignore[no-untyped-call]
        # An empty registry keeps a $ref from being fetched over the network.
        return kind(self.schema, registry=Registry(), format_checker=Draft202012Validator.FORMAT_CHECKER)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_validator"}


def _check_schema(schema: dict[str, Any]) -> None:
    from jsonschema import Draft202012Validator, SchemaError, validators

    try:
        validators.validator_for(schema).check_schema(schema)
    except SchemaError as error:
        raise ValueError(f"schema is not a JSON Schema: {error.message}.") from None
    checked = Draft202012Validator.FORMAT_CHECKER.checkers.keys()
    known = {_letters(name): name for name in checked | _OPTIONAL_FORMATS}
    for name in _texts_under("format", schema):
        if (meant := known.get(_letters(name), name)) != name:  # An unknown format would pass anything.
            raise ValueError(f"schema has the format {name!r}, which JSON Schema spells {meant!r}.")
        if name in _OPTIONAL_FORMATS and name not in checked:
            raise ValueError(f'To check the format {name!r}, run: pip install "jsonschema[format-nongpl]"')
    if not any(_texts_under("$id", schema)):  # With one, an address may name a part of the schema itself.
        for address in _texts_under("$ref", schema):
            if not address.startswith("#") and "//json-schema.org/" not in address:
                raise ValueError(f"schema refers to {address!r}, which is not fetched. Put it under $defs.")


def _letters(name: str) -> str:
    return "".join(filter(str.isalnum, name)).lower()


def _texts_under(key: str, schema: object) -> Iterator[str]:
    if isinstance(schema, dict) and isinstance(schema.get(key), str):
        yield schema[key]
    if isinstance(schema, dict | list):
        for part in schema.values() if isinstance(schema, dict) else schema:
            yield from _texts_under(key, part)


def _check_pattern(validator: object, pattern: str, value: object, schema: object) -> Iterator[Exception]:
    """Apply the `pattern` keyword within the time limit of the other patterns."""
    from jsonschema import ValidationError

    from evalmesh.evaluators.patterns import search

    if isinstance(value, str) and not search(pattern, value):
        yield ValidationError(f"{value[:200]!r} does not match {pattern!r}")
