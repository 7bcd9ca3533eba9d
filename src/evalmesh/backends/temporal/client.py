"""The connection that callers and workers both make."""

import os
from pathlib import Path

from temporalio.client import Client
from temporalio.runtime import LoggingConfig, Runtime, TelemetryConfig, TelemetryFilter
from temporalio.service import PayloadLimitsConfig, TLSConfig

from evalmesh.backends.temporal.config import MAX_BYTES, TemporalConfig

ACTIVITY = "evalmesh.score"
CRASHED = "WorkerProcessDied"
HEARTBEAT_TIMEOUT_SECONDS = 10.0


def make_runtime() -> Runtime:
    """One of our own, since the SDK's default belongs to the host and does not survive a fork."""
    logging = LoggingConfig(TelemetryFilter(core_level="ERROR", other_level="ERROR"))
    return Runtime(telemetry=TelemetryConfig(logging=logging), worker_heartbeat_interval=None)


async def connect(config: TemporalConfig, runtime: Runtime) -> Client:
    api_key = config.api_key or os.environ.get("TEMPORAL_API_KEY") or None
    files = (config.ca_file, config.cert_file, config.key_file)
    authority, certificate, key = (Path(file).read_bytes() if file else None for file in files)
    tls = TLSConfig(server_root_ca_cert=authority, client_cert=certificate, client_private_key=key)
    secure = bool(api_key or any(files)) if config.tls is None else config.tls
    return await Client.connect(
        config.host,
        namespace=config.namespace,
        api_key=api_key,
        tls=tls if secure else False,
        runtime=runtime,
        payload_limits=PayloadLimitsConfig(payloads_warn_size=2 * MAX_BYTES),
    )
