"""Cut text into pieces that a model can read whole. No word is left out."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from itertools import pairwise

# A full stop after an initial or a title, as in "U.S. Army" and "Dr. No", ends no sentence.
_SENTENCE_END = re.compile(
    r"(?<!\b[a-z])(?<!\b(?:mr|ms|dr|st|vs))(?<!\bmrs)\.(?=\s)|[!?](?=\s)|[\n\u3002\uff01\uff1f]",
    re.IGNORECASE,
)


def windows(text: str, starts: Sequence[int], size: int) -> list[str]:
    """Return pieces of at most `size` tokens, given where in the text each token starts.

    A piece holds whole sentences where they fit, and overlaps the one before it by up to half. So any
    short passage is whole in one of them.
    """
    count = len(starts)
    if count <= size:
        return [text]
    breaks = [0, *(bisect_left(starts, found.end()) for found in _SENTENCE_END.finditer(text)), count]
    edges = [0, *starts[1:], len(text)]
    pieces, first = [], 0
    while first + size < count:
        end = breaks[bisect_right(breaks, first + size) - 1]
        if end <= first + size // 2:
            end = first + size
        pieces.append(text[edges[first] : edges[end]])
        middle = (first + end + 1) // 2
        sentence = breaks[bisect_left(breaks, middle)]
        first = sentence if sentence <= end else middle
    pieces.append(text[edges[first] :])
    return [piece.strip() for piece in pieces if piece.strip()]


def sentences(text: str, fewest_words: int = 5) -> Iterator[str]:
    """Yield the sentences. One too short to stand alone, such as "Yes.", stays with its neighbour."""
    cuts, words = [0], 0
    ends = [0, *(found.end() for found in _SENTENCE_END.finditer(text)), len(text)]
    for start, end in pairwise(ends):
        if (words := words + len(text[start:end].split())) >= fewest_words:
            cuts.append(end)
            words = 0
    return (text[start:end].strip() for start, end in pairwise([0, *cuts[1:-1], len(text)]))
