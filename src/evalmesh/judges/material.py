"""Set the text under test apart from the instructions."""

import hashlib
from collections.abc import Mapping

from evalmesh.core.errors import BadInput
from evalmesh.core.plain import NotJson, clean_text, encode

MAX_MATERIAL = 16_000_000
"""Characters in one request. No model reads as many."""


def set_apart(parts: Mapping[str, object]) -> str:
    """Return each part, unchanged, between tags that it cannot close.

    The tags carry a digest of all the parts, and no text can contain its own digest. Unlike a random
    mark, it gives the same request for the same record, which a cache or a recording needs.
    """
    texts = {name: _as_text(name, value) for name, value in parts.items()}
    joined = "\0".join(texts.values())
    if len(joined) > MAX_MATERIAL:
        raise BadInput(f"The text to judge has {len(joined):,} characters. The limit is {MAX_MATERIAL:,}.")
    mark = hashlib.blake2b(joined.encode(), digest_size=6).hexdigest()
    blocks = [f"<{name} {mark}>\n{text}\n</{name} {mark}>" for name, text in texts.items()]
    return "\n\n".join([f"The mark is {mark}.", *blocks])


def _as_text(name: str, value: object) -> str:
    if isinstance(value, str):
        return clean_text(value)
    if value is None or (isinstance(value, float) and value != value):  # NaN is pandas' empty cell.
        raise BadInput(f"{name} is {value}, so there is nothing to judge.")
    if isinstance(value, bytes | bytearray):
        raise BadInput(f"{name} is bytes. Decode it: a judge reads text.")
    try:
        return encode(value).decode()
    except NotJson as error:
        raise BadInput(f"{name} cannot be shown to a judge: {error}.") from None
