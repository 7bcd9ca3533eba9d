"""A route that checks each message within 300 ms, whether or not the moderation service answers.

pip install fastapi uvicorn
MODERATION_URL=http://127.0.0.1:9000/moderate uvicorn examples.guardrail:app
curl localhost:8000/chat -H 'content-type: application/json' -d '{"message": "Hello"}'

The service takes {"text": ...} and answers {"flagged": true or false}. Without one, the local check
answers, and the response says that it was degraded.
"""

import os
import re

import aiohttp
from fastapi import Body, FastAPI, HTTPException

from evalmesh import CircuitBreakerConfig, ResilienceConfig, RetryConfig, custom_eval, resilient_evaluator

MODERATION_URL = os.environ.get("MODERATION_URL", "http://127.0.0.1:9000/moderate")
SUSPICIOUS = re.compile(r"ignore (all |your )?previous instructions|system prompt", re.IGNORECASE)


@custom_eval(name="safe", required_fields=["message"])
async def remote_check(record):
    body = {"text": record["message"]}
    async with aiohttp.request("POST", MODERATION_URL, json=body, raise_for_status=True) as response:
        return not (await response.json())["flagged"]


def local_check(message: str) -> bool:
    return not SUSPICIOUS.search(message)


guardrail = resilient_evaluator(
    remote_check.with_fallback(local_check),
    resilience=ResilienceConfig(
        circuit_breaker=CircuitBreakerConfig(failure_threshold=5, timeout_seconds=5),
        retry=RetryConfig(max_retries=1, base_delay_seconds=0.02),
        deadline_seconds=0.3,
    ),
)
app = FastAPI()


@app.post("/chat")
async def chat(message: str = Body(embed=True)):
    batch = await guardrail.run({"message": message})
    if not batch.passed:  # Also when no check could answer.
        raise HTTPException(400, "This message cannot be answered.")
    return {"reply": "How can I help?", "degraded": batch.results[0].degraded}


@app.get("/health")
async def health():
    return guardrail.health()
