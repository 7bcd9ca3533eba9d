"""How a record's fields reach a function's parameters. Worked out once, when an evaluation is built."""

import inspect
from collections.abc import Callable, Mapping
from operator import itemgetter
from typing import Any

import msgspec

from evalmesh.core.records import Record

POSITIONAL_FIELDS = ("outputs", "inputs", "ground_truths")


class Parameter(msgspec.Struct, frozen=True):
    name: str
    field: str
    required: bool
    keyword: bool
    """Passed by keyword, rather than by position."""


class Binding(msgspec.Struct, frozen=True):
    parameters: tuple[Parameter, ...] = ()
    whole_record: bool = False
    """The function's one argument is the record."""
    by_position: bool = False
    """The parameters read `POSITIONAL_FIELDS`, whatever their names."""
    takes_rest: bool = False
    """The function has `**kwargs`, which gets the other fields."""

    @property
    def fields(self) -> dict[str, str]:
        """The field that each parameter reads."""
        return {parameter.name: parameter.field for parameter in self.parameters}

    def reading(self, fields: Mapping[str, str]) -> "Binding":
        parameters = tuple(
            msgspec.structs.replace(each, field=fields.get(each.name, each.field)) for each in self.parameters
        )
        return msgspec.structs.replace(self, parameters=parameters)

    def compile(self, function: Callable[..., Any]) -> Callable[[Record], Any]:
        """Return a function of a record, which has the required fields and may be changed."""
        if self.whole_record:
            return function
        positional = [each.field for each in self.parameters if not each.keyword]
        keywords = [(each.name, each.field) for each in self.parameters if each.keyword]
        if positional and not keywords and not self.takes_rest:
            read = itemgetter(*positional)
            if len(positional) == 1:
                return lambda record: function(read(record))
            return lambda record: function(*read(record))
        taken = {*self.fields, *self.fields.values()} if self.takes_rest else None

        def call(record: Record) -> Any:
            named = {name: record[field] for name, field in keywords if field in record}
            if taken is not None:
                named.update((key, record[key]) for key in record if key not in taken)
            return function(*[record[field] for field in positional], **named)

        return call


WHOLE_RECORD = Binding(whole_record=True)


def by_name(function: Callable[..., Any]) -> Binding:
    found = inspect.signature(function).parameters.values()
    preset = getattr(function, "keywords", ())  # What a functools.partial has fixed stays fixed.
    parameters = []
    for each in found:
        if each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD) and each.name not in preset:
            required = each.default is each.empty
            keyword = each.kind is each.KEYWORD_ONLY or not required
            parameters.append(Parameter(each.name, each.name, required, keyword))
    return Binding(tuple(parameters), takes_rest=any(each.kind is each.VAR_KEYWORD for each in found))


def by_position(function: Callable[..., Any]) -> Binding:
    parameters = by_name(function).parameters
    if not parameters or any(each.required for each in parameters[len(POSITIONAL_FIELDS) :]):
        raise TypeError(
            f"{getattr(function, '__name__', function)} must take outputs, and may take inputs and "
            "ground_truths, in that order. Any further parameter needs a default."
        )
    binding = Binding(parameters[: len(POSITIONAL_FIELDS)], by_position=True)
    return binding.reading(dict(zip(binding.fields, POSITIONAL_FIELDS, strict=False)))
