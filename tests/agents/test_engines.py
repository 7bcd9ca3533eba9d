import base64
import contextlib
import json
import subprocess
import sys

import pytest
import redis

from evalmesh import distributed_evaluator
from evalmesh.agents import ProgramEvaluator
from evalmesh.backends import CeleryBackend, CeleryConfig
from tests.services import Redis, wait_until
from tests.services.fixtures import need

PROGRAM = "#!/bin/sh\necho '{\"score\": 0.75}'"


@pytest.mark.services
def test_a_job_holds_no_command_and_the_worker_runs_its_own_copy(tmp_path):
    need("redis-server")
    callers, workers = tmp_path / "callers" / "check", tmp_path / "workers" / "check"
    for path in (callers, workers):
        path.parent.mkdir()
        path.write_text(PROGRAM)
        path.chmod(0o700)
    with Redis() as server, redis.Redis.from_url(server.url) as client:
        backend = CeleryBackend(CeleryConfig(broker_url=server.url))
        command = ["worker", f"celery+{server.url}", "-c", "1", "--check", f"program:path={workers}"]
        with (
            contextlib.closing(backend),
            distributed_evaluator(ProgramEvaluator(callers), backend=backend) as scorer,
        ):
            result = scorer.run({"invocations": [{"user_content": "Hello"}]})
            queue, *_ = wait_until(lambda: list(client.scan_iter(_type="list")))
            message = json.loads(client.lindex(queue, 0))
            job = str(message) + str(base64.b64decode(message["body"]))
            assert "Hello" in job and "callers" not in job and "echo" not in job
            with subprocess.Popen([sys.executable, "-m", "evalmesh", *command]) as worker:
                try:
                    assert result.wait(120).results[0].value.score == 0.75
                finally:
                    worker.terminate()
