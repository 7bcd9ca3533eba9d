"""What a resumed run keeps, and what it does again. A resume never deletes or replaces a saved result.

If an edit makes saved results void, the resume goes on in a new run, with a copy of what still holds.
"""

import os
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain, islice
from operator import attrgetter

from msgspec.structs import replace

from evalmesh.core.outcome import ERROR, PENDING, Cell
from evalmesh.core.usage import Usage
from evalmesh.experiments.labels import copy_labels
from evalmesh.experiments.snapshot import Snapshot
from evalmesh.experiments.work import Start
from evalmesh.results.identity import digest, identifier
from evalmesh.results.items import DatasetItem, Item
from evalmesh.results.runs import Lease, Reuse, Run, RunStatus, now
from evalmesh.store.base import PAGE, Store
from evalmesh.store.leases import holder_is_gone

_digests = attrgetter("key_digest", "inputs_digest", "question_digest", "expected_digest", "cluster_digest")


def claim_resumed(store: Store, run: Run, earlier: Run, lease: Lease, snapshot: Snapshot) -> Run:
    """Return the run to go on with, whose lease is then held: `earlier`, or a copy of it."""
    with claimed(store, earlier, lease) as saved:
        run.reused = Reuse()
        task_edited = (saved.task and saved.task.fingerprint) != (run.task and run.task.fingerprint)
        dataset_edited = saved.content_digest != run.content_digest
        void = _merge_steps(saved, run, keep_others=not task_edited)
        edits = {
            "the task was edited": task_edited,
            "the dataset was edited": saved.content_digest.partition("x")[0] != snapshot.digest,
            "the number of repeats was changed": saved.repeats != run.repeats,
        }
        run.reused.edited += [edit for edit, happened in edits.items() if happened]
        has_scores = any(
            each.scored or each.fallbacks for each in saved.summary.metrics if each.evaluation in void
        )
        loses_outputs = task_edited and not all(item.error for item in store.iter_items(saved.id))
        if not (dataset_edited or has_scores or loses_outputs):
            run.count_as_replaced(void, saved.summary)
            run.summary = store.update_run(run, lease.token, drop=void).summary
            return run
        moved = _moves(store.iter_items(saved.id), snapshot, run.task is not None) if dataset_edited else None
        if moved == [] and not task_edited and saved.summary.done > 1:
            raise ValueError(
                f"This dataset has none of the items of run {saved.id}. Start a new run instead."
            )
    _release(store, earlier, lease)
    run = replace(run, id=os.urandom(6).hex(), created_at=now(), seconds=0.0, replaced_usage=Usage())
    assert run.reused is not None
    run.reused.copied_from = saved.id
    store.claim_run(run, lease)
    copy_labels(store, saved.id, run.id, moved)
    if not task_edited:
        moves = ((each, each) for each in range(run.total)) if moved is None else iter(moved)
        _copy(store, saved.id, run.id, lease.token, moves, void)
    run.summary = store.run(run.id).summary
    return run


@contextmanager
def claimed(store: Store, earlier: Run, lease: Lease) -> Iterator[Run]:
    """Take a saved run's lease, and give the run as it is stored. If the block fails, it is as it was."""
    holder = earlier.lease
    saved = store.claim_run(earlier, lease, holder.token if holder and holder_is_gone(holder) else None)
    try:
        yield saved
    except BaseException:
        _release(store, earlier, lease)
        raise


def starts(run: Run, snapshot: Snapshot, saved: Iterator[Item], active: Sequence[str]) -> Iterator[Start]:
    """Yield every item with what can be kept of it. Only one that is pending has work left."""
    identify, earlier = identifier(run), next(saved, None)
    for position, item in enumerate(snapshot.items(Item)):
        item.position = position
        identify(item)
        cells: list[Cell | None] = [None] * len(active)
        if earlier is not None and earlier.position == position:
            if earlier.task is None or earlier.task.status is not ERROR:
                cells = _take_over(item, earlier, active)
                assert run.reused is not None
                run.reused.outputs += item.task is not None and item.error is None
                run.reused.outcomes += sum(map(len, filter(None, cells)))
            elif earlier.task.usage is not None:
                item.task = earlier.task  # It is called again, and the next attempt takes over its cost.
            earlier = next(saved, None)
        yield item, cells


def sound_cells(item: Item, active: Sequence[str]) -> list[Cell | None]:
    """Take these evaluations' outcomes off the item. One that erred, or fell back, is to be asked again.

    If that one cost something, it stays until the next answer takes over its cost.
    """
    cells = [tuple(each for each in item.outcomes if each.eval_name == name) for name in active]
    sound = [
        cell if cell and not any(each.error or each.degraded for each in cell) else None for cell in cells
    ]
    paid = [
        cell for cell, kept in zip(cells, sound, strict=True) if not kept and any(each.usage for each in cell)
    ]
    item.outcomes = [*(each for each in item.outcomes if each.eval_name not in active), *chain(*paid)]
    return sound


def _take_over(item: Item, earlier: Item, active: Sequence[str]) -> list[Cell | None]:
    item.task, item.outcomes = earlier.task, earlier.outcomes
    item.trace_id, item.enrichment = earlier.trace_id, earlier.enrichment
    if earlier.task is not None:
        item.outputs = earlier.outputs
    cells = sound_cells(item, active)
    is_whole = item.error is not None or None not in cells
    if is_whole and _digests(item) == _digests(earlier):
        item.status = earlier.status
    return cells


def _merge_steps(saved: Run, run: Run, keep_others: bool) -> list[str]:
    """Add to `run` the saved evaluations that it does not name. Return those whose saved scores are void."""
    assert run.reused is not None
    before, given = ({step.name: step for step in each.evaluations} for each in (saved, run))
    scored = {each.evaluation for each in saved.summary.metrics if each.scored}
    void = []
    for name, step in (before | given).items():
        if name not in given and not (keep_others and name in scored):
            void.append(name)
        elif name in given and name in before and before[name].fingerprint == step.fingerprint:
            step.bindings = before[name].bindings if keep_others and name in scored else {}
        elif name in given:
            void.append(name)
            run.reused.edited.append(f"{name} was {'edited' if name in before else 'added'}")
    run.evaluations = [step for name, step in (before | given).items() if name in given or name not in void]
    return void


def _release(store: Store, earlier: Run, lease: Lease) -> None:
    status = RunStatus.INTERRUPTED if earlier.status is RunStatus.RUNNING else earlier.status
    # Read again: if a new description did go through, it must stay with the items that it describes.
    store.update_run(replace(store.run(earlier.id), status=status, error=earlier.error), lease.token)


def _copy(
    store: Store,
    source: str,
    target: str,
    token: str,
    moves: Iterator[tuple[int, int]],
    void: Collection[str],
) -> None:
    while page := dict(islice(moves, PAGE)):
        items = list(store.items_at(source, sorted(page)).values())
        for item in items:
            item.position = page[item.position]
            item.outcomes = [each for each in item.outcomes if each.eval_name not in void]
            if void and item.error is None:
                item.status = PENDING
        store.save_items(target, token, items)


def _moves(saved: Iterable[Item], snapshot: Snapshot, has_task: bool) -> list[tuple[int, int]]:
    """Match saved items' positions with today's by content, so that one new row at the top voids nothing."""

    def content(item: DatasetItem) -> int:
        answer = None if has_task else item.outputs
        given = (
            item.inputs | item.expected_outputs
            if snapshot.layout.flat
            else [item.inputs, item.expected_outputs]
        )
        return digest([given, item.metadata, item.extras, item.id, answer])

    first: dict[int, int] = {}
    repeats: dict[int, deque[int]] = {}
    for item in saved:
        if first.setdefault(found := content(item), item.position) != item.position:
            repeats.setdefault(found, deque()).append(item.position)
    moves = []
    for new, found in enumerate(map(content, snapshot.items(DatasetItem))):
        if (old := first.pop(found, None)) is not None:
            moves.append((old, new))
            if repeats.get(found):
                first[found] = repeats[found].popleft()
    return moves
