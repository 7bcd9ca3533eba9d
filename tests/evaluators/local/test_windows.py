import re

from hypothesis import given
from hypothesis import strategies as st

from evalmesh.evaluators.local.evidence import Evidence
from evalmesh.evaluators.local.windows import sentences, windows


def cut(text, size):
    return windows(text, [found.start() for found in re.finditer(r"\S+", text)], size)


@given(
    st.lists(st.sampled_from(["", "", "", "", ".", "!", "\n"]), min_size=1, max_size=200), st.integers(2, 40)
)
def test_every_word_is_in_a_window_that_fits(endings, size):
    words = [f"w{index}{ending}" for index, ending in enumerate(endings)]
    pieces = [piece.split() for piece in cut(" ".join(words), size)]
    assert max(map(len, pieces)) <= size
    assert {word for piece in pieces for word in piece} == {word.strip() for word in words}
    assert sum(map(len, pieces)) <= 2 * len(words) + size


@given(st.integers(0, 300))
def test_a_short_passage_is_whole_in_some_window(position):
    text = "so " * position + "a b c d e f g h " + "so " * 100
    assert any("a b c d e f g h" in piece for piece in cut(text, 16))


def test_windows_keep_sentences_whole():
    assert cut("One two three. Four five six. Seven eight nine.", 7) == [
        "One two three. Four five six.",
        "Four five six. Seven eight nine.",
    ]


def test_each_sentence_can_stand_alone():
    text = "Yes. Dr. Jones joined the U.S. Army in 1990. She left it with a 3.5 rating. Sadly."
    assert list(sentences(text)) == [
        "Yes. Dr. Jones joined the U.S. Army in 1990.",
        "She left it with a 3.5 rating. Sadly.",
    ]


@given(st.text("ab .!\n", min_size=1))
def test_sentences_lose_nothing(text):
    assert "".join("".join(sentences(text)).split()) == "".join(text.split())


def test_evidence_is_found_anywhere_with_the_sentence_before_it():
    filler = [f"The town has {number} shops." for number in range(500)]
    evidence = Evidence([*filler, "There is a lighthouse.", "It was opened in 1902."])
    passages = evidence.passages_for("The opening was in 1902.")
    assert passages[0] == "It was opened in 1902."
    assert "There is a lighthouse. It was opened in 1902." in passages
    assert len(passages) == 5
    assert Evidence(["Only this."]).passages_for("Nothing shared") == ["Only this."]
