"""A page's query string, as a checked value that can spell links to its neighbours."""

from typing import Annotated, Any, ClassVar, Self
from urllib.parse import urlencode

import msgspec
from litestar.exceptions import ValidationException

from evalmesh.server.responses import AnyRequest, Export


class View(msgspec.Struct, kw_only=True, omit_defaults=True):
    page_size: ClassVar[int] = 50

    page: Annotated[int, msgspec.Meta(ge=1, le=10**7)] = 1
    export: Export | None = None

    @classmethod
    def of(cls, request: AnyRequest) -> Self:
        given = {name: value for name, value in request.query_params.items() if value}  # Forms send blanks.
        try:
            return msgspec.convert(given, cls, strict=False)
        except msgspec.ValidationError as error:
            raise ValidationException(f"This address has a filter that cannot be read: {error}.") from None

    @property
    def offset(self) -> int:
        return (self.page - 1) * self.page_size

    def link(self, **changes: Any) -> str:
        """Return the query string with these changes, on the first page unless they name another."""
        values = {**msgspec.to_builtins(self), "page": None, **changes}
        return "?" + urlencode({name: value for name, value in values.items() if value is not None})
