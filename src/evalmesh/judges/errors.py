"""The ways in which a judge gives no verdict."""

from evalmesh.core.errors import MAX_TEXT, ErrorInfo, EvalError


class JudgeError(EvalError):
    """A judge gave no verdict. `kind` says why, `reply` holds what it said, and `usage` what that cost.

    The judge has done all the retrying that could help, so none of these is retryable.
    """

    def __init__(self, message: str, reply: str | None = None, retry_after: float | None = None) -> None:
        super().__init__(message, retryable=False, retry_after=retry_after)
        self.reply = reply and reply[:MAX_TEXT]
        self.details = None if reply is None else {"reply": self.reply}


# One record is at fault.


class UnreadableVerdict(JudgeError):
    kind = "unreadable_verdict"


class Refused(JudgeError):
    kind = "judge_refused"


class CutOff(JudgeError):
    kind = "judge_cut_off"


class Rejected(JudgeError):
    """The endpoint will not take this request: its prompt is too long, for one."""

    kind = "judge_rejected"


class SchemaRejected(Rejected):
    """The endpoint may take the request without its schema."""


# The endpoint is failing.


class Unavailable(JudgeError):
    kind = "judge_unavailable"
    final = outage = True
    may_retry = True
    """False if the endpoint says that another try is useless."""
    may_be_billed = False


class ReplyLost(Unavailable):
    """The request went out, so the model may have done its work."""

    may_be_billed = True


class TimedOut(ReplyLost):
    """The text may be the cause as well as the endpoint."""

    outage = False


class Throttled(Unavailable):
    kind = "judge_throttled"


# Every record would end the same way.


class Misconfigured(JudgeError):
    kind = "judge_misconfigured"
    final = fatal = True


class BadKey(Misconfigured):
    kind = "judge_key"


class UnknownModel(Misconfigured):
    kind = "judge_model"


class NoCredit(Misconfigured):
    kind = "judge_credit"


def from_info(error: ErrorInfo) -> JudgeError:
    """Return a new exception like the one that halted a judge, since each caller adds its own usage."""
    kinds = {each.kind: each for each in (Throttled, BadKey, UnknownModel, NoCredit)}
    reply = (error.details or {}).get("reply")
    return kinds.get(error.kind, Misconfigured)(error.message, reply, error.retry_after)
