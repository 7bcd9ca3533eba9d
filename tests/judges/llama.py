"""llama.cpp's server with a model small enough for any machine. It proves the plumbing, and is no judge."""

import json
import shutil
import urllib.request
from pathlib import Path

from tests.docs import ROOT
from tests.services import Server

CHECKPOINT = "HuggingFaceTB/SmolLM2-135M-Instruct"
GGUF = ROOT / ".tools" / "smollm2-135m-instruct.gguf"


class LlamaServer(Server):
    key = "llama-key-0123456789"

    def __init__(self, program):
        super().__init__()
        self.program, self.url = program, f"http://127.0.0.1:{self.port}/v1"
        if not GGUF.exists():
            GGUF.parent.mkdir(exist_ok=True)
            convert(self.folder / "model.gguf")
            shutil.move(self.folder / "model.gguf", GGUF)

    def command(self):
        address = ["--host", "127.0.0.1", "--port", self.port, "--api-key", self.key]
        return [self.program, "--model", GGUF, "--offline", "--ctx-size", 1024, "--threads", 1, *address]

    def is_ready(self):
        try:
            with urllib.request.urlopen(f"{self.url}/health", timeout=5):
                return True
        except OSError:
            return False


def convert(target):
    """Write the checkpoint in llama.cpp's format, with 8-bit weights."""
    import gguf
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    def read(name):
        return json.loads(Path(hf_hub_download(CHECKPOINT, name)).read_text())

    config, tokenizer = read("config.json"), read("tokenizer.json")
    heads = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    writer = gguf.GGUFWriter(target, "llama")
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads["q_proj"])
    writer.add_head_count_kv(heads["k_proj"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])

    vocabulary, merges = tokenizer["model"]["vocab"], tokenizer["model"]["merges"]
    special = {token["content"] for token in tokenizer["added_tokens"]}
    tokens, kinds = sorted(vocabulary, key=vocabulary.get), gguf.TokenType
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("smollm")
    writer.add_token_list(tokens)
    writer.add_token_types([kinds.CONTROL if token in special else kinds.NORMAL for token in tokens])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_chat_template(read("tokenizer_config.json")["chat_template"])

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, tensor in load_file(hf_hub_download(CHECKPOINT, "model.safetensors")).items():
        weights, kind = tensor.float().numpy(), None
        if count := heads.get(name.split(".")[-2]):  # llama.cpp rotates neighbours, not a head's two halves.
            weights = weights.reshape(count, 2, -1, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)
        if weights.ndim == 2:
            kind = gguf.GGMLQuantizationType.Q8_0
            weights = gguf.quantize(weights, kind)
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), weights, raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
