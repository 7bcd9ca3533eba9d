import os

import pytest
from hypothesis import HealthCheck, settings

from evalmesh import async_evaluator, blocking_evaluator, resilient_evaluator

pytest_plugins = ["tests.services.fixtures"]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")

# No test may reach a real provider or a real store through the developer's own settings.
for name in list(os.environ):
    if name.startswith(("OPENAI_", "ANTHROPIC_", "AZURE_OPENAI_", "GEMINI_", "OPENROUTER_", "EVALMESH_")):
        del os.environ[name]


@pytest.fixture(params=[blocking_evaluator, async_evaluator, resilient_evaluator])
def make_evaluator(request):
    """Each factory that runs in this process."""
    return request.param
