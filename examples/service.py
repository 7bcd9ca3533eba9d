"""An API that scores each of its replies in the background.

pip install fastapi uvicorn
uvicorn examples.service:app
curl localhost:8000/answer -H 'content-type: application/json' -d '{"question": "Can I get a refund?"}'
curl localhost:8000/quality
"""

import asyncio
from collections import Counter
from contextlib import asynccontextmanager
from threading import Lock

from fastapi import Body, FastAPI
from opentelemetry import trace

from evalmesh import async_evaluator, simple_eval


def is_polite(reply: str) -> bool:
    return any(word in reply.lower() for word in ("please", "thank", "sorry"))


async def is_on_topic(question: str, reply: str) -> float:
    await asyncio.sleep(0.2)  # As slow as a call to a judge. The response does not wait for it.
    asked = set(question.lower().strip("?").split())
    return len(asked & set(reply.lower().split())) / (len(asked) or 1)


tally: Counter[str] = Counter()
tally_lock = Lock()


def count(record, batch):
    with tally_lock:
        tally.update(f"{outcome.eval_name} {outcome.status}" for outcome in batch.results)


is_brief = simple_eval("is_brief", lambda record: len(record["reply"]) <= 280)
evaluator = async_evaluator(is_polite, is_on_topic, is_brief, on_result=count)
tracer = trace.get_tracer(__name__)


@asynccontextmanager
async def lifespan(app):
    yield
    await asyncio.to_thread(evaluator.close)  # Finishes what is pending.


app = FastAPI(lifespan=lifespan)


@app.post("/answer")
async def answer(question: str = Body(embed=True)):
    # With an OpenTelemetry SDK set up, the scores arrive in this span's trace after it has ended.
    with tracer.start_as_current_span("answer"):
        reply = "Thank you for asking. You can get a refund within 30 days."  # Your model goes here.
        evaluator.run({"question": question, "reply": reply})
    return {"reply": reply}


@app.get("/quality")
async def quality():
    with tally_lock:
        return {"outcomes": dict(tally), **evaluator.health()}
