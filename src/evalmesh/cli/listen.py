"""`evalmesh listen`: score the traces and records that services send."""

import os
from collections.abc import Sequence

from click import FloatRange, IntRange, command, option

from evalmesh.cli import options, serving
from evalmesh.cli.checks import load_for_run
from evalmesh.cli.exits import explained
from evalmesh.core.extras import require

CLOSE_SECONDS = 20.0
_TOKEN = "EVALMESH_LISTEN_TOKEN"
_MAX_PENDING = 500
"""Traces wait in the assembler, whose memory is counted, rather than in the evaluator."""


@command()
@options.evaluations
@option("--save-to", required=True, metavar="NAME", help="The live run that the scores go to.")
@serving.address(4318, _TOKEN)
@option("--sample-rate", type=FloatRange(0, 1), default=1.0, metavar="SHARE", help="Score only this share.")
@option(
    "--sample-by", metavar="KEY", default="trace_id", show_default=True, help="Sample whole groups by it."
)
@option(
    "--wait",
    type=FloatRange(0),
    default=30.0,
    show_default=True,
    metavar="SECONDS",
    help="How long a trace that lacks spans must be quiet before it is scored.",
)
@option("--timeout", type=float, metavar="SECONDS", help="For one check of one record. [default: 300]")
@option("--buffer", type=IntRange(1), default=48, show_default=True, metavar="MB", help="Memory for spans.")
def listen(
    evals: Sequence[str],
    checks: Sequence[str],
    model: str | None,
    save_to: str,
    host: str,
    port: int,
    store: str | None,
    sample_rate: float,
    sample_by: str,
    wait: float,
    timeout: float | None,
    buffer: int,
) -> None:
    """Receive OTLP traces at /v1/traces and records at /v1/score, score them, and save the scores."""
    with explained():
        token = _token(host)
        for module in ("litestar", "opentelemetry.proto", "google.rpc"):
            require(module, "server")
        from evalmesh.experiments.connection import current_store, init
        from evalmesh.factories import async_evaluator
        from evalmesh.server.listener.app import create_listener
        from evalmesh.server.listener.assembly import Assembler
        from evalmesh.server.listener.backend import TraceBackend
        from evalmesh.server.listener.scoring import TraceScorer

        evaluations, _ = load_for_run(evals, checks, None, model)
        init(url=store)
        opened = current_store()
        evaluator = async_evaluator(
            *evaluations,
            save_to=save_to,
            sample_rate=sample_rate,
            sample_by=sample_by,
            backend=TraceBackend(timeout),
            max_pending=_MAX_PENDING,
        )
        scorer = TraceScorer(Assembler(buffer << 20, wait), evaluator)
        try:
            doing = f"Saving to {save_to} in {opened.location}. Listening"
            serving.run_app(create_listener(scorer, opened, token), host, port, doing)
        finally:
            scorer.close(CLOSE_SECONDS)


def _token(host: str) -> str | None:
    """Every service that sends spans holds this token, so it must not be one that reads the store."""
    token, of_the_store = serving.token_for(host, _TOKEN), os.environ.get("EVALMESH_TOKEN", "").strip()
    if of_the_store and token in (None, of_the_store):
        raise ValueError(f"EVALMESH_TOKEN is the store's. Give exporters a different token, in {_TOKEN}.")
    return token
