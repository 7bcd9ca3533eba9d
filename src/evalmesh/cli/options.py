"""Options that several commands share. Those of a run are named as the fields of `Invocation`."""

from collections.abc import Callable
from typing import Any

from click import IntRange, argument, option

Command = Callable[..., Any]


def together(*options: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for each in reversed(options):
            command = each(command)
        return command

    return decorate


RUN_HELP = "RUN is a run's id or the start of it, its name, or 'latest'."

run = argument("run")
as_json = option("--json", "as_json", is_flag=True, help="Print JSON in place of text.")
since = option(
    "--since", metavar="AGE", help="Only a live run's items of the last 90m, 1h or 7d, or since a time."
)
sheet = option(
    "--sheet", metavar="NAME", help="A workbook's sheet. [default: the one with the right columns]"
)
task = option("--task", metavar="FILE.py:NAME", help="A function that answers each row first.")
check = option(
    "--check",
    "checks",
    multiple=True,
    metavar="NAME[:KEY=VALUE,...]",
    help="A built-in, such as regex_search:pattern=ok.",
)
evaluations = together(
    option(
        "--evals", multiple=True, metavar="FILE.py", help="Its EVALS, else all the checks that it defines."
    ),
    check,
    option("--model", metavar="MODEL", help="The judge, as PROVIDER/NAME."),
)
summary_evaluators = option(
    "--summary-evaluator",
    "summary_evaluators",
    multiple=True,
    metavar="FILE.py:NAME",
    help="A function of all the results, which gives figures for the whole run.",
)
binding = together(
    option("--map", "maps", multiple=True, metavar="PARAM=COLUMN", help="Where a parameter reads from."),
    option(
        "--role",
        "roles",
        multiple=True,
        metavar="ROLE=COLUMN",
        help="The column that is the input, output, context or expected output.",
    ),
)
depends_on = option(
    "--depends-on",
    multiple=True,
    metavar="PATH",
    help="A file, such as a prompt, whose edit a resume must see.",
)
spending = together(
    option("--no-cache/--cache", default=None, help="Ask the judges again, and keep no verdicts."),
    option("--budget", type=float, metavar="DOLLARS", help="Stop, ready to resume, before spending more."),
)
placement = together(
    option(
        "--backend",
        metavar="URL",
        help="threads, celery+redis://..., ray or temporal://... [env: EVALMESH_BACKEND]",
    ),
    option("--max-workers", type=IntRange(1), metavar="N", help="How many calls run at once."),
    option("--timeout", type=float, metavar="SECONDS", help="For one call on one row. [default: 300]"),
    option(
        "--rate-limit",
        type=float,
        metavar="RPS",
        help="The most calls a second, of task and checks together.",
    ),
    option(
        "--retries",
        type=IntRange(0),
        metavar="N",
        help="Retry a call that raises, and pause while a service is down.",
    ),
    spending,
)
out = option(
    "--out",
    metavar="FILE",
    help="Also write the results, as .jsonl, .json, .csv, .html, .md or .xml (JUnit).",
)
min_pass_rate = option(
    "--min-pass-rate",
    multiple=True,
    metavar="[NAME=]X",
    help="Exit 1 if any metric, or the one named, passes a smaller share. Errors count as failures.",
)
comparing = together(
    option(
        "--margin", multiple=True, metavar="[NAME=]X", help="Pass only if each drop is shown to be below X."
    ),
    option("--cluster", metavar="COLUMN", help="What related items share, such as a conversation's id."),
    option(
        "--key", metavar="COLUMN", help="What pairs items in a comparison. [default: id, else the inputs]"
    ),
    option("--ignore", multiple=True, metavar="COLUMN", help="A column that may differ within a pair."),
)
