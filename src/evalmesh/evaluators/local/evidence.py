"""Find the sentences of a context that bear on a claim.

An entailment model overlooks support that stands among unrelated sentences, so it is shown only these.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable

_NEAREST = 3
_STEM_LETTERS = 5


class Evidence:
    def __init__(self, sentences: Iterable[str]) -> None:
        self.sentences = list(dict.fromkeys(sentences))
        self._places: dict[str, list[int]] = defaultdict(list)
        for place, sentence in enumerate(self.sentences):
            for stem in _stems(sentence):
                self._places[stem].append(place)

    def passages_for(self, claim: str) -> list[str]:
        """Return the sentences that share the most rare words with the claim, alone and together.

        The nearest also comes with the one before it, which may hold what its "it" or "she" stands for.
        """
        count = len(self.sentences)
        shared = [0.0] * count
        for stem in _stems(claim):
            if places := self._places.get(stem):
                rarity = math.log(1 + count / len(places))
                for place in places:
                    shared[place] += rarity
        nearest = sorted(range(count), key=shared.__getitem__, reverse=True)[:_NEAREST]
        groups = [*([place] for place in nearest), nearest, {max(nearest[0] - 1, 0), nearest[0]}]
        passages = (" ".join(self.sentences[place] for place in sorted(group)) for group in groups)
        return list(dict.fromkeys(passages))


def _stems(text: str) -> list[str]:
    return sorted({word[:_STEM_LETTERS] for word in re.findall(r"\w+", text.casefold())})
