from tests.cli.commands import evalmesh
from tests.experiments.conftest import scratch_store

__all__ = ["evalmesh", "scratch_store"]
