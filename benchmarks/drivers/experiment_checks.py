"""Three cheap checks on a reply, for every tool in the experiments benchmark."""


def length(reply: str) -> float:
    return min(len(reply) / 50, 1.0)


def polite(reply: str) -> float:
    return float("Regards" in reply)


def topical(reply: str) -> float:
    return float("refund" in reply)


EVALS = [length, polite, topical]
