"""Pass if the agent used a tool in every turn. This is both a program and an in-process evaluation.

evalmesh run examples/agents/turns.jsonl --check program:path=examples/agents/used_a_tool.py
evalmesh run examples/agents/turns.jsonl --evals examples/agents/used_a_tool.py
"""

from evalmesh.agents import EvalInput, EvalResult, evaluator


@evaluator
def used_a_tool(input: EvalInput) -> EvalResult:
    scores = [float(bool(turn.intermediate_steps.tool_calls)) for turn in input.invocations]
    return EvalResult(score=min(scores, default=0.0), per_invocation_scores=scores)


if __name__ == "__main__":
    used_a_tool.run()
