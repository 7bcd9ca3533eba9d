"""The four ways to get an evaluator. Each picks a backend; the options are those of `FrameworkEvaluator`."""

from typing import TYPE_CHECKING, Literal, TypedDict, Unpack

from evalmesh.backends.urls import resolve
from evalmesh.core.backend import Backend
from evalmesh.runner.delivery import OnResult
from evalmesh.runner.evaluator import ExecutionMode, FrameworkEvaluator

if TYPE_CHECKING:
    from evalmesh.resilience import ResilienceConfig


class Options(TypedDict, total=False):
    fail_fast: bool
    on_result: OnResult | None
    sample_rate: float
    capture_content: bool


class QueueOptions(Options, total=False):
    max_pending: int
    on_full: Literal["reject", "wait"]


class BackgroundOptions(QueueOptions, total=False):
    max_workers: int | None
    timeout_seconds: float | None


def blocking_evaluator(*evals: object, **options: Unpack[Options]) -> FrameworkEvaluator:
    """Score on the caller's thread."""
    return FrameworkEvaluator(evals, ExecutionMode.BLOCKING, **options)


def async_evaluator(
    *evals: object, backend: Backend | str | None = None, **options: Unpack[BackgroundOptions]
) -> FrameworkEvaluator:
    """Score in the background, on threads unless told otherwise."""
    return FrameworkEvaluator(evals, ExecutionMode.NON_BLOCKING, backend, **options)


def distributed_evaluator(
    *evals: object, backend: Backend | str, **options: Unpack[BackgroundOptions]
) -> FrameworkEvaluator:
    """Score on Celery, Ray or Temporal."""
    return FrameworkEvaluator(evals, ExecutionMode.DISTRIBUTED, backend, **options)


def resilient_evaluator(
    *evals: object,
    resilience: "ResilienceConfig | None" = None,
    backend: Backend | str | None = None,
    fallback_backend: Backend | str | None = None,
    max_workers: int | None = None,
    timeout_seconds: float | None = None,
    **options: Unpack[QueueOptions],
) -> FrameworkEvaluator:
    """Score in the background, behind retries and breakers or whatever `resilience` turns on."""
    from evalmesh.resilience import ResilientBackend

    owned: list[Backend] = []
    primary = resolve(backend, owned, max_workers=max_workers, timeout_seconds=timeout_seconds)
    if isinstance(fallback_backend, str):
        fallback_backend = resolve(fallback_backend, owned, timeout_seconds=timeout_seconds)
    guarded = ResilientBackend(primary, resilience, fallback_backend)
    return FrameworkEvaluator(evals, ExecutionMode.NON_BLOCKING, guarded, owns=[*owned, guarded], **options)
