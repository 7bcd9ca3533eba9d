// Score the share of an agent's tool calls that do not repeat an earlier call in the same turn.
//
//   evalmesh run examples/agents/turns.jsonl --check program:path=examples/agents/no_repeats.js

const input = JSON.parse(require("node:fs").readFileSync(0, "utf8"));

const scores = input.invocations.map((turn) => {
  const calls = turn.intermediate_steps.tool_calls.map((call) => JSON.stringify([call.name, call.args]));
  return calls.length ? new Set(calls).size / calls.length : null;
});
const scored = scores.filter((score) => score !== null);

const result = scored.length
  ? { score: Math.min(...scored), per_invocation_scores: scores }
  : { score: 0, status: "NOT_EVALUATED", details: { reason: "The agent called no tool." } };
console.log(JSON.stringify(result));
