"""Users' values as JSON: tuples as lists, dates as ISO text, models as dicts."""

import os
from collections import deque
from collections.abc import Mapping
from datetime import date, time
from typing import Any

import msgspec


class NotJson(ValueError):
    """A value that JSON cannot hold."""


def fields_of(value: object) -> dict[str, Any] | None:
    """Return the top-level fields of a mapping, dataclass, model or other object that has some."""
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, type) or callable(value):
        return None
    names = (
        getattr(value, "__struct_fields__", None)
        or getattr(value, "_fields", None)
        or [field.name for field in getattr(value, "__attrs_attrs__", ())]
    )
    if hasattr(value, "__dataclass_fields__"):
        import dataclasses

        names = [field.name for field in dataclasses.fields(value)]  # type: ignore[arg-type]
    if names or isinstance(value, msgspec.Struct):
        return {name: getattr(value, name) for name in names}
    if hasattr(type(value), "model_fields"):
        return dict(value)  # type: ignore[call-overload, no-any-return]
    if hasattr(value, "keys") and hasattr(value, "__getitem__"):  # A pandas or database row.
        return {key: value[key] for key in value.keys()}  # noqa: SIM118
    public = {name: item for name, item in getattr(value, "__dict__", {}).items() if name[0] != "_"}
    return public or None


def _convert(value: Any) -> Any:
    if hasattr(value, "tolist"):  # NumPy, pandas and torch.
        return value.tolist()
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, str | os.PathLike):
        return "".join(str(value))
    if isinstance(value, int | float):
        return value.real  # The plain number behind a subclass.
    if isinstance(value, deque | range):
        return list(value)
    if hasattr(value, "model_dump"):
        return value.model_dump(mode="json")
    if not hasattr(value, "__enter__") and (fields := fields_of(value)) is not None:  # Not an open resource.
        return fields
    raise TypeError(f"JSON cannot hold a value of type {type(value).__name__}")


_encode = msgspec.json.Encoder(enc_hook=_convert).encode


def encode(value: object) -> bytes:
    """Return the value as JSON, or raise `NotJson` with the reason."""
    try:
        return _encode(value)
    except RecursionError:
        raise NotJson("the value is nested too deeply, or contains itself") from None
    except (TypeError, ValueError, OverflowError, msgspec.EncodeError) as error:
        raise NotJson(str(error)) from None


def clean_text(text: str) -> str:
    """Spell out lone surrogates, which UTF-8 cannot hold."""
    return text.encode("utf-8", "backslashreplace").decode()


def to_plain(value: object, levels: int = 20) -> Any:
    """Return plain JSON values. What JSON cannot hold is described in text, so this never fails."""
    try:
        return msgspec.json.decode(encode(value))
    except (NotJson, msgspec.DecodeError, RecursionError):
        pass
    if isinstance(value, str):
        return clean_text(value)
    if levels and isinstance(value, Mapping):
        return {clean_text(str(key)): _part(item, value, levels) for key, item in value.items()}
    if levels and isinstance(value, list | tuple):
        return [_part(item, value, levels) for item in value]
    return f"<{type(value).__name__}>"


def _part(item: object, whole: object, levels: int) -> Any:
    return to_plain(item, 0 if item is whole else levels - 1)
