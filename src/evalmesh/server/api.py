"""The store's methods as JSON routes. `evalmesh.store.http` is their client, and docstrings go in OpenAPI."""

from importlib.metadata import version
from typing import Annotated, Any, get_args

from litestar import Request, Router, delete, get, post, put
from litestar.connection import ASGIConnection
from litestar.datastructures import State
from litestar.exceptions import PermissionDeniedException, ValidationException
from litestar.handlers import BaseRouteHandler
from litestar.params import FromPath, FromQuery, JSONBody, QueryParameter
from msgspec import Struct
from msgspec.structs import asdict, replace

from evalmesh.core.errors import ErrorInfo
from evalmesh.core.outcome import ScoreStatus
from evalmesh.results.items import DatasetItem, Item
from evalmesh.results.labels import Label
from evalmesh.results.runs import Run
from evalmesh.results.scores import ScoreTable
from evalmesh.store import NotFound, Store, StoreError, wire
from evalmesh.store.types import MAX_PAGE, Entry, Group, ItemQuery, Kind, Period, RunQuery, Time, Window

VERSION = version("evalmesh")

Id = FromPath[str]
Filter = FromQuery[str | None]
Offset = Annotated[int, QueryParameter(ge=0, lt=2**53)]
Limit = Annotated[int, QueryParameter(ge=1, le=MAX_PAGE)]


def store_of(state: State) -> Store:
    store: Store = state.store
    return store


class FoundItem(Item, omit_defaults=True):
    """An item, with three fields that say in short what `task` says."""

    task_status: ScoreStatus | None = None
    error: ErrorInfo | None = None
    duration_ms: float = 0.0

    @classmethod
    def of(cls, item: Item) -> "FoundItem":
        status = None if item.task is None else item.task.value.status
        return cls(**asdict(item), task_status=status, error=item.error, duration_ms=item.duration_ms)


class FoundItems(Struct):
    items: list[FoundItem]
    total: int | None


async def same_protocol(connection: ASGIConnection[Any, Any, Any, Any], _: object = None) -> None:
    """Refuse a writer of another release, a part of whose items would be lost unseen."""
    if connection.headers.get(wire.PROTOCOL_HEADER) != str(wire.PROTOCOL):
        raise PermissionDeniedException(
            f"This server has evalmesh {VERSION}, and saves runs by protocol {wire.PROTOCOL}, which the "
            "client does not use. Upgrade evalmesh on the client to the server's release."
        )


async def only_known_parameters(
    connection: ASGIConnection[Any, Any, Any, Any], route: BaseRouteHandler
) -> None:
    """A misspelled filter must not match everything."""
    known = route.parsed_fn_signature.parameters.keys() - {
        "state",
        "request",
        "data",
        *connection.path_params,
    }
    for name in connection.query_params:
        if name not in known:
            raise ValidationException(
                f"{name!r} is no parameter here. It takes: {', '.join(sorted(known)) or 'none'}."
            )
        if connection.query_params.getall(name)[1:]:
            raise ValidationException(f"{name!r} is given more than once.")


@get("/info")
async def info(request: Request[Any, Any, Any]) -> wire.Info:
    """Name the server. A client calls this first, to check its URL and token."""
    # The first release's client is known only by its HTTP library. Later ones read `protocol` themselves.
    if "urllib3" in request.headers.get("user-agent", "") and wire.PROTOCOL_HEADER not in request.headers:
        await same_protocol(request)
    return wire.Info("evalmesh", VERSION, wire.PROTOCOL)


@get("/entries", sync_to_thread=True)
def list_entries(
    state: State, kind: FromQuery[Kind], parent_id: Filter = None, name: Filter = None, id: Filter = None
) -> list[Entry]:
    """List projects, applications or datasets."""
    return store_of(state).entries(kind, parent_id, name, id)


@post("/entries", sync_to_thread=True, status_code=200)
def add_entry(state: State, data: JSONBody[Entry]) -> Entry:
    """Add a project, application or dataset, or return the one that has its name."""
    return store_of(state).add_entry(data)


@delete("/entries/{id:str}", sync_to_thread=True)
def delete_entry(state: State, id: Id) -> None:
    """Delete a project, application or dataset with all that is in it. Runs stay."""
    if not any(store_of(state).entries(kind, id=id) for kind in get_args(Kind)):
        raise NotFound(f"No project, application or dataset has the id {id!r}.")
    store_of(state).delete_entry(id)


@get("/datasets/{id:str}/items", sync_to_thread=True)
def dataset_items(state: State, id: Id, start: Offset = 0, limit: Limit = 100) -> list[DatasetItem]:
    """Read a dataset's items, in order."""
    return store_of(state).dataset_items(id, start, limit)


@put("/datasets/{id:str}/uploads/{upload_id:str}", sync_to_thread=True, status_code=204)
def stage_items(state: State, id: Id, upload_id: Id, data: JSONBody[wire.Staging]) -> None:
    """Hold a part of an upload out of sight. The client chooses the upload's id."""
    store_of(state).stage_items(id, upload_id, data.start, data.items)


@post("/datasets/{id:str}/uploads/{upload_id:str}/commit", sync_to_thread=True, status_code=200)
def commit_upload(state: State, id: Id, upload_id: Id, data: JSONBody[wire.Commit]) -> int:
    """Append a whole upload to the dataset, and return its first item's position."""
    return store_of(state).commit_upload(id, upload_id, data.count)


@get("/runs", sync_to_thread=True)
def list_runs(
    state: State,
    id_prefix: Filter = None,
    name: Filter = None,
    text: Filter = None,
    suite: Filter = None,
    project_id: Filter = None,
    application_id: Filter = None,
    dataset_id: Filter = None,
    since: FromQuery[Time | None] = None,
    until: FromQuery[Time | None] = None,
    same_data_as: Filter = None,
    ends_trend: FromQuery[bool] = False,
    offset: Offset = 0,
    limit: Limit = 100,
) -> list[Run]:
    """List runs with their summaries, newest first. `text` is a part of the name."""
    query = RunQuery(
        id_prefix=id_prefix,
        name=name,
        text=text,
        suite=suite,
        project_id=project_id,
        application_id=application_id,
        dataset_id=dataset_id,
        since=since,
        until=until,
        same_data_as=same_data_as,
        ends_trend=ends_trend,
        offset=offset,
        limit=limit,
    )
    return store_of(state).runs(query)


@post("/runs", guards=[same_protocol], sync_to_thread=True, status_code=200)
def claim_run(state: State, data: JSONBody[wire.Claim]) -> Run:
    """Take the right to write a run, adding the run if it is new. 409 if another process has it."""
    return store_of(state).claim_run(data.run, data.lease, data.replacing)


@get("/runs/{id:str}", sync_to_thread=True)
def get_run(state: State, id: Id) -> Run:
    """Find a run by its id, the start of its id, its name, or `latest`."""
    return store_of(state).run(id)


@put("/runs/{id:str}", guards=[same_protocol], sync_to_thread=True)
def update_run(state: State, id: Id, data: JSONBody[wire.Update]) -> Run:
    """Replace a run's description. Any status but running ends the lease."""
    if data.run.id != id:
        raise StoreError("The run in the body is not the one in the path.")
    return store_of(state).update_run(data.run, data.lease_token, data.drop)


@delete("/runs/{id:str}", sync_to_thread=True)
def delete_run(state: State, id: Id) -> None:
    """Delete a run by its id, or by a name that no other run has. 409 if it is running."""
    store = store_of(state)
    found = [run for run in store.runs(RunQuery(id_prefix=id)) if run.id == id]
    if not (found := found or store.runs(RunQuery(name=id, limit=2))):
        raise NotFound(f"No run has the id or the name {id!r}.")
    if found[1:]:  # Otherwise each repeat of the call would delete another.
        raise StoreError(f"Several runs are named {id!r}. Give the id of the one to delete.")
    store.delete_run(found[0].id)


@put("/runs/{id:str}/items", guards=[same_protocol], sync_to_thread=True, status_code=204)
def save_items(state: State, id: Id, data: JSONBody[wire.Batch]) -> None:
    """Write items, each in place of any at its position, and renew the lease."""
    store_of(state).save_items(id, data.lease_token, data.items)


@post("/runs/{id:str}/search", sync_to_thread=True, status_code=200)
def search_items(state: State, id: Id, data: JSONBody[ItemQuery]) -> FoundItems:
    """Filter, sort and page a run's items."""
    page = store_of(state).items(id, data)
    return FoundItems(list(map(FoundItem.of, page.items)), page.total)


@post("/runs/{id:str}/positions", sync_to_thread=True, status_code=200)
def positions(state: State, id: Id, data: JSONBody[ItemQuery]) -> list[int]:
    """Return the positions of all the items that match, in the query's order."""
    return store_of(state).positions(id, data)


@post("/runs/{id:str}/groups", sync_to_thread=True, status_code=200)
def groups(state: State, id: Id, data: JSONBody[wire.Grouping]) -> list[Group]:
    """Summarise the items that match, for each value of a field, or as one group."""
    return store_of(state).groups(replace(data.run, id=id), data.query, data.by)


@get("/runs/{id:str}/scores", sync_to_thread=True)
def score_table(state: State, id: Id, start: Offset = 0, stop: FromQuery[int | None] = None) -> ScoreTable:
    """Return a run's scores in columns, without any text. `start` and `stop` bound their positions."""
    return store_of(state).score_table(id, start, stop)


@put("/records", guards=[same_protocol], sync_to_thread=True, status_code=204)
def add_records(state: State, data: JSONBody[wire.Records]) -> None:
    """Add items to a live run, which is made if need be. A record that is sent twice is saved once."""
    store_of(state).add_records(data.name, data.evaluations, data.items)


@post("/runs/{id:str}/periods", sync_to_thread=True, status_code=200)
def periods(state: State, id: Id, data: JSONBody[Window]) -> list[Period]:
    """Return a live run's totals for each period of a window."""
    return store_of(state).periods(id, data)


@post("/runs/{id:str}/prune", sync_to_thread=True, status_code=200)
def delete_oldest(state: State, id: Id, data: JSONBody[wire.Pruning]) -> int:
    """Delete some of a live run's items from before a time, and return how many. Repeat until it is 0."""
    return store_of(state).delete_oldest(id, data.before)


@put("/runs/{id:str}/labels", sync_to_thread=True, status_code=204)
def save_labels(state: State, id: Id, data: JSONBody[list[Label]]) -> None:
    """Write people's labels, each in place of any for its item and metric."""
    store_of(state).save_labels(id, data)


@get("/runs/{id:str}/labels", sync_to_thread=True)
def list_labels(state: State, id: Id) -> list[Label]:
    """List a run's labels, with those that await review."""
    return store_of(state).labels(id)


@put("/verdicts", guards=[same_protocol], sync_to_thread=True, status_code=204)
def save_verdicts(state: State, data: JSONBody[wire.Verdicts]) -> None:
    """Keep judges' verdicts, each under the digest of what was asked."""
    store_of(state).save_verdicts(data.verdicts, data.seconds)


@post("/verdicts/search", sync_to_thread=True, status_code=200)
def find_verdicts(state: State, data: JSONBody[list[str]]) -> dict[str, str]:
    """Return the verdicts that are kept under these digests."""
    return store_of(state).verdicts(data)


JUDGING = [save_labels, list_labels, save_verdicts, find_verdicts]
LIVE = [add_records, periods, delete_oldest]
ENTRIES = [list_entries, add_entry, delete_entry, dataset_items, stage_items, commit_upload]
RUNS = [list_runs, claim_run, get_run, update_run, delete_run, save_items]
QUERIES = [search_items, positions, groups, score_table]

router = Router(
    wire.API,
    guards=[only_known_parameters],
    route_handlers=[info, *ENTRIES, *RUNS, *QUERIES, *LIVE, *JUDGING],
)
