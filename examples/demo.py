"""The same three checks in a script, in the background, as a guardrail and in an experiment.

The replies in replies.jsonl were written by a model for this demo.
"""

import time
from pathlib import Path

from checks import EVALS, grounded

from evalmesh import ResilienceConfig, async_evaluator, blocking_evaluator, resilient_evaluator, simple_eval
from evalmesh.experiments import compare, evaluate

REPLIES = Path(__file__).with_name("replies.jsonl")
RECORD = {"context": "Gifts can be exchanged within 30 days.", "response": "Exchange gifts within 60 days."}

print("1. In a script")
for outcome in blocking_evaluator(*EVALS).run(RECORD).batch.results:
    score = outcome.value
    print(f"   {outcome.eval_name:20} {outcome.status:7} {score.value:.2f}  {score.reasoning or ''}")

print("\n2. In the background")
with async_evaluator(*EVALS) as evaluator:
    for _ in range(10_000):
        evaluator.run(RECORD)
print(f"   {evaluator.stats}")

print("\n3. As a guardrail, with a 300 ms deadline and a remote check that hangs")
remote = simple_eval("remote", lambda record: time.sleep(60))
config = ResilienceConfig(deadline_seconds=0.3)
with resilient_evaluator(remote.with_fallback(grounded), resilience=config) as guardrail:
    start = time.perf_counter()
    (outcome,) = guardrail.run(RECORD).wait().results
    print(f"   {outcome.status} after {time.perf_counter() - start:.2f} s, degraded={outcome.degraded}")

print("\n4. As a saved experiment")
logged = evaluate(REPLIES, evaluators=EVALS, name="logged replies")
print(logged)


def chattier(inputs):
    return {
        "response": f"What a wonderful question, and thank you so much for asking it! {inputs['response']}"
    }


print("\n5. Compared with a chattier version")
print(compare(logged, evaluate(REPLIES, task=chattier, evaluators=EVALS, name="chattier replies")))
print('\nTo browse both runs: pip install ".[server]" && evalmesh serve')
