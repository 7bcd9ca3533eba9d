"""Time one tool on some rows, after its imports. Usage: experiment_tools.py TOOL ROWS FOLDER"""

import json
import resource
import sys
import time

from experiment_checks import EVALS

tool, count, folder = sys.argv[1], int(sys.argv[2]), sys.argv[3]


def rows():
    for n in range(count):
        yield {
            "question": f"Question {n} about a refund?",
            "text": f"Dear customer {n}, your refund was issued. Regards.",
        }


def saved(**options):
    from evalmesh.experiments import evaluate, init

    init(f"sqlite:///{folder}/{tool}-{count}-{time.time_ns()}.db")
    return lambda: evaluate(rows(), **options).summary.metrics[0].scored


def evalmesh():
    return saved(task=lambda inputs: {"reply": inputs["text"]}, evaluators=EVALS)


def judge_saved():
    from evalmesh.evaluators import Coherence

    return saved(evaluators=[Coherence("openai/gpt-4o")], score_fn_kwargs_mapping={"response": "text"})


def judge_unsaved():
    from evalmesh import async_evaluator
    from evalmesh.evaluators import Coherence

    evaluator = async_evaluator(Coherence("openai/gpt-4o"))
    records = ({"response": row["text"]} for row in rows())
    return lambda: sum(not batch.error_count for batch in evaluator.run_many(records))


def phoenix():
    import pandas
    from phoenix.evals import create_evaluator, evaluate_dataframe

    def run():
        frame = pandas.DataFrame(rows()).rename(columns={"text": "reply"})
        checks = [create_evaluator(name=check.__name__)(check) for check in EVALS]
        return int(
            evaluate_dataframe(dataframe=frame, evaluators=checks, hide_tqdm_bar=True)["polite_score"]
            .notna()
            .sum()
        )

    return run


def pydantic_evals():
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import Evaluator

    def as_evaluator(check):
        async def evaluate(self, context):
            return check(context.output)

        return type(check.__name__, (Evaluator,), {"evaluate": evaluate})()

    async def echo(inputs):
        return inputs["text"]

    def run():
        cases, checks = [Case(inputs=row) for row in rows()], list(map(as_evaluator, EVALS))
        report = Dataset(name="echo", cases=cases, evaluators=checks).evaluate_sync(
            echo, max_concurrency=256, progress=False
        )
        return sum(len(case.scores) == len(EVALS) for case in report.cases)

    return run


def inspect_ai():
    from inspect_ai import Task, eval
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput
    from inspect_ai.scorer import Score, mean, scorer
    from inspect_ai.solver import solver

    @solver
    def echo():
        async def solve(state, generate):
            state.output = ModelOutput.from_content("echo", state.metadata["text"])
            return state

        return solve

    @scorer(metrics=[mean()])
    def check(index):
        async def score(state, target):
            return Score(value=EVALS[index](state.output.completion))

        return score

    def run():
        samples = [Sample(row["question"], metadata=row) for row in rows()]
        task = Task(samples, solver=echo(), scorer=[check(index) for index in range(len(EVALS))])
        [log] = eval(task, model=None, display="none", log_dir=folder, max_samples=256, log_realtime=False)
        return log.results.completed_samples

    return run


work = globals()[tool]()
start, cpu = time.perf_counter(), time.process_time()
scored = work()
assert scored == count, f"{tool} scored {scored} of {count} rows"
figures = {"rate": count / (time.perf_counter() - start), "cpu_us": (time.process_time() - cpu) / count * 1e6}
print(json.dumps(figures | {"peak_mb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024}))
