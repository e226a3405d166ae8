"""Turns a SmolLM checkpoint into a GGUF file, with no need for torch."""

import json
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import gguf
    import numpy as np

    Tensor = np.ndarray[Any, Any]

log = logging.getLogger("skill_evals")

# Raise this when the file that comes out changes.
REVISION = 1


def convert(checkpoint: Path, output: Path, quantisation: str, pre_tokenizer: str) -> None:
    import gguf

    config = json.loads((checkpoint / "config.json").read_bytes())
    writer = gguf.GGUFWriter(output, config["model_type"])
    _add_shape(writer, config)
    _add_tokenizer(writer, checkpoint, config, pre_tokenizer)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    tensors = dict(_read_tensors(checkpoint))
    for done, (name, bits) in enumerate(tensors.items()):
        if done % 40 == 0:
            log.info("converting the model: %d%%", 100 * done // len(tensors))
        if name.endswith("q_proj.weight"):
            bits = _interleave(bits, config["num_attention_heads"])
        elif name.endswith("k_proj.weight"):
            bits = _interleave(bits, config["num_key_value_heads"])
        # Norms stay exact, and the embeddings, which also choose each token, nearly so.
        precision = "F32" if bits.ndim == 1 else "Q8_0" if "embed" in name else quantisation
        kind = gguf.GGMLQuantizationType[precision]
        values = gguf.dequantize(bits, gguf.GGMLQuantizationType.BF16)
        renamed = names[name.removesuffix(".weight")]
        writer.add_tensor(f"{renamed}.weight", gguf.quantize(values, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def _read_tensors(checkpoint: Path) -> Iterator[tuple[str, "Tensor"]]:
    """Each tensor's bytes, by row. The safetensors package cannot give numpy a bfloat16."""
    import numpy as np

    for shard in sorted(checkpoint.glob("*.safetensors")):
        content = np.memmap(shard, mode="r").view(np.ndarray)
        start = 8 + int.from_bytes(content[:8].tobytes(), "little")
        header = json.loads(content[8:start].tobytes())
        header.pop("__metadata__", None)
        for name, entry in header.items():
            first, last = entry["data_offsets"]
            yield name, content[start + first : start + last].reshape(*entry["shape"][:-1], -1)


def _interleave(rows: "Tensor", heads: int) -> "Tensor":
    """llama.cpp rotates neighbouring rows of a head, where transformers pairs its two halves."""
    return rows.reshape(heads, 2, -1, rows.shape[1]).swapaxes(1, 2).reshape(rows.shape)


def _add_shape(writer: "gguf.GGUFWriter", config: dict[str, Any]) -> None:
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])


def _add_tokenizer(
    writer: "gguf.GGUFWriter", checkpoint: Path, config: dict[str, Any], pre_tokenizer: str
) -> None:
    from gguf import TokenType

    tokenizer = json.loads((checkpoint / "tokenizer.json").read_bytes())
    tokens = {id_: (text, TokenType.NORMAL) for text, id_ in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = TokenType.CONTROL if added["special"] else TokenType.USER_DEFINED
        tokens[added["id"]] = (added["content"], kind)
    texts, kinds = zip(*(tokens[id_] for id_ in range(config["vocab_size"])), strict=True)
    merges = tokenizer["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(pre_tokenizer)
    writer.add_token_list(texts)
    writer.add_token_types(kinds)
    writer.add_token_merges([pair if isinstance(pair, str) else " ".join(pair) for pair in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
