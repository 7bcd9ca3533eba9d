"""What the HTTP store and the server agree on, beyond the store's own types."""

from typing import Literal

import msgspec

from evalmesh.results.items import DatasetItem, Item, Position
from evalmesh.results.runs import Lease, Run, Step
from evalmesh.store.base import BadQuery, NotFound, RunBusy, StoreError, StoreUnavailable
from evalmesh.store.types import ItemQuery, Time

API = "/api/v1"
PROTOCOL = 2
"""For writing runs. Both sides must have the same, or a part of each item would be lost unseen."""
PROTOCOL_HEADER = "Evalmesh-Protocol"
MAX_REQUEST_BYTES = 64 * 2**20
NO_ROUTE = "There is nothing at this address."
STATUS_CODES: dict[type[StoreError], int] = {
    NotFound: 404,
    RunBusy: 409,
    BadQuery: 422,
    StoreUnavailable: 503,
    StoreError: 400,
}


class Info(msgspec.Struct):
    product: Literal["evalmesh"]
    version: str
    protocol: int = 1


class Problem(msgspec.Struct):
    """The body of every refusal."""

    error: str


class Staging(msgspec.Struct):
    start: Position
    items: list[DatasetItem]


class Commit(msgspec.Struct):
    count: Position


class Claim(msgspec.Struct):
    run: Run
    lease: Lease
    replacing: str | None = None


class Update(msgspec.Struct):
    run: Run
    lease_token: str
    drop: list[str] = []


class Batch(msgspec.Struct):
    lease_token: str
    items: list[Item]


class Records(msgspec.Struct):
    name: str
    evaluations: list[Step]
    items: list[Item]


class Grouping(msgspec.Struct):
    run: Run
    query: ItemQuery
    by: str | None = None


class Verdicts(msgspec.Struct):
    verdicts: dict[str, str]
    seconds: float


class Pruning(msgspec.Struct):
    before: Time


def usable_token(token: str | None) -> str | None:
    """Return it without the line break that a secrets file leaves. It has to fit in a header."""
    if not token:
        return None
    if not (token := token.strip()) or not (token.isascii() and token.isprintable()):
        raise StoreError("A token must be one line of ASCII letters, digits or punctuation.")
    return token
