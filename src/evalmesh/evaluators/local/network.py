"""A loaded checkpoint: its tokenizer and its forward pass. Importing this imports torch."""

import functools
from collections.abc import Sequence
from typing import Any

import torch
import transformers

from evalmesh.core.errors import BadInput
from evalmesh.evaluators.local import speedups
from evalmesh.evaluators.local.windows import windows

Row = tuple[list[int], list[int]]
"""The token ids of one input, and their segment ids."""

_USUAL_WINDOW = 512


class Network:
    """Gives a classifier's logits for each row or, if it `embeds`, a unit vector."""

    def __init__(self, checkpoint: str, *, embeds: bool, device: str | None, quantize: bool) -> None:
        self.embeds = embeds
        self.device = torch.device(device or torch.accelerator.current_accelerator(True) or "cpu")
        self._model = _load(checkpoint, embeds).to(self.device)
        on_cpu = self.device.type == "cpu"
        speedups.shorten_position_attention(self._model)
        if not embeds:
            speedups.finish_first_token_only(self._model)
        if quantize and on_cpu and speedups.has_fast_int8():
            speedups.quantize(self._model)
        # A CPU pays for every padding token and is fastest while a batch fits its cache. A GPU wants bulk.
        self._length_step, self.batch_tokens = (4, 768) if on_cpu else (32, 16_384)

        config = self._model.config
        self.labels = [str(config.id2label[index]).lower() for index in range(config.num_labels)]
        self.multi_label = config.problem_type == "multi_label_classification" or config.num_labels == 1

        tokenizer = transformers.AutoTokenizer.from_pretrained(checkpoint, trust_remote_code=False)
        if len(tokenizer) <= len(tokenizer.all_special_tokens):
            raise ValueError("it has no tokenizer files")
        self.max_tokens: int = min(tokenizer.model_max_length, _USUAL_WINDOW)
        self._pad_id = tokenizer.pad_token_id or 0
        self._takes_segments = "token_type_ids" in tokenizer.model_input_names
        # The wrapper resets these at each call, which is not safe among threads.
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        self._tokenizer.encode_special_tokens = True  # A "[SEP]" in the text is text.
        self._vectors = functools.lru_cache(maxsize=32)(self._embed)

    def windows(self, text: str, size: int) -> list[str]:
        """Cut the text into pieces of `size` tokens, or fewer for a model with a narrow window."""
        offsets = self._tokenizer.encode(text, add_special_tokens=False).offsets
        size = min(size, size * self.max_tokens // _USUAL_WINDOW)
        return windows(text, [start for start, _ in offsets], size)

    def encode(self, text: str, statement: str | None = None) -> Row:
        encoding = self._tokenizer.encode(text, statement)
        if len(encoding) > self.max_tokens:
            raise BadInput(
                f"{(statement or text)[:60]!r} is too long: with its text it makes {len(encoding)} "
                f"tokens, and the model reads {self.max_tokens}."
            )
        return encoding.ids, encoding.type_ids

    def padded_length(self, row: Row) -> int:
        """This depends on the row alone, so that the rest of its batch cannot change its score."""
        return min(len(row[0]) + -len(row[0]) % self._length_step, self.max_tokens)

    @torch.inference_mode()
    def run(self, rows: Sequence[Row]) -> list[list[float]]:
        """Run rows that have one padded length."""
        length = self.padded_length(rows[0])

        def padded(columns: list[list[int]], filler: int) -> torch.Tensor:
            return torch.tensor([each + [filler] * (length - len(each)) for each in columns]).to(self.device)

        mask = padded([[1] * len(ids) for ids, _ in rows], 0)
        inputs = {"input_ids": padded([ids for ids, _ in rows], self._pad_id), "attention_mask": mask}
        if self._takes_segments:
            inputs["token_type_ids"] = padded([segments for _, segments in rows], 0)
        output = self._model(**inputs)
        if self.embeds:
            return torch.nn.functional.normalize((output.last_hidden_state * mask[..., None]).sum(1)).tolist()
        logits: list[list[float]] = output.logits.tolist()
        return logits

    def cosines(self, vector: list[float], names: tuple[str, ...]) -> list[float]:
        """Compare a vector with those of some names, which are embedded once."""
        return torch.cosine_similarity(self._vectors(names), torch.tensor([vector])).tolist()

    def _embed(self, names: tuple[str, ...]) -> torch.Tensor:
        return torch.tensor([self.run([self.encode(name)])[0] for name in names])


def _load(checkpoint: str, embeds: bool) -> Any:
    kind = transformers.AutoModel if embeds else transformers.AutoModelForSequenceClassification
    model, report = kind.from_pretrained(
        checkpoint, dtype=torch.float32, output_loading_info=True, trust_remote_code=False
    )
    # transformers fills absent weights with random numbers, which would give scores that mean nothing.
    if missing := sorted(key for key in report["missing_keys"] if not (embeds and "pooler" in key)):
        raise ValueError(f"it is not trained for this: it has no weights for {', '.join(missing[:3])}")
    return model.eval().requires_grad_(False)
