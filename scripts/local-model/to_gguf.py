"""Converts SmolLM3 from bf16 safetensors to a Q8_0 GGUF, with only gguf and numpy.

python to_gguf.py MODEL_DIR OUT.gguf
"""

import json
import struct
import sys
from pathlib import Path
from typing import Any

import gguf
import numpy as np

Json = dict[str, Any]
Q8_0 = gguf.GGMLQuantizationType.Q8_0
BLOCK = 32
BLOCKS_AT_ONCE = 2000
# Adding this and dropping the fraction rounds halves away from zero.
JUST_UNDER_HALF = np.nextafter(np.float32(0.5), np.float32(0))


def add_shape(writer: gguf.GGUFWriter, config: Json) -> None:
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_rope_dimension_count(config["hidden_size"] // config["num_attention_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_Q8_0)


def add_tokenizer(writer: gguf.GGUFWriter, config: Json, folder: Path) -> None:
    tokenizer = json.loads((folder / "tokenizer.json").read_bytes())
    merges = tokenizer["model"]["merges"]
    tokens = {number: (text, gguf.TokenType.NORMAL) for text, number in tokenizer["model"]["vocab"].items()}
    for added in tokenizer["added_tokens"]:
        kind = gguf.TokenType.CONTROL if added["special"] else gguf.TokenType.USER_DEFINED
        tokens[added["id"]] = added["content"], kind
    ordered = [tokens[number] for number in range(config["vocab_size"])]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("llama-bpe")
    writer.add_token_list([text for text, _ in ordered])
    writer.add_token_types([kind for _, kind in ordered])
    writer.add_token_merges([merge if isinstance(merge, str) else " ".join(merge) for merge in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)


def widen(bf16: np.ndarray) -> np.ndarray:
    return (bf16.astype(np.uint32) << 16).view(np.float32)


def quantize(bf16: np.ndarray) -> np.ndarray:
    """As `gguf.quantize` does for Q8_0, but faster: a block to each column, and few enough to stay in the cache."""
    blocks = bf16.reshape(-1, BLOCK)
    packed = np.empty(len(blocks), [("scale", np.float16), ("values", np.int8, BLOCK)])
    for start in range(0, len(blocks), BLOCKS_AT_ONCE):
        some = slice(start, start + BLOCKS_AT_ONCE)
        values = widen(np.ascontiguousarray(blocks[some].T))
        scale = np.abs(values).max(axis=0) / 127
        values *= np.divide(1, scale, out=np.zeros_like(scale), where=scale != 0)
        values += np.copysign(JUST_UNDER_HALF, values)
        packed["scale"][some] = scale
        packed["values"][some] = values.astype(np.int8).T
    return packed.view(np.uint8).reshape(len(bf16), -1)


def add_tensors(writer: gguf.GGUFWriter, config: Json, shard: Path) -> None:
    raw = np.memmap(shard, np.uint8, "r")
    start = 8 + struct.unpack("<Q", raw[:8].tobytes())[0]
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    rotary = {"q_proj": config["num_attention_heads"], "k_proj": config["num_key_value_heads"]}
    for name, entry in json.loads(raw[8:start].tobytes()).items():
        if name == "__metadata__":
            continue
        if entry["dtype"] != "BF16":
            sys.exit(f"{name} is {entry['dtype']}, and only BF16 can be converted")
        begin, end = (start + offset for offset in entry["data_offsets"])
        tensor = np.asarray(raw[begin:end]).view(np.uint16).reshape(entry["shape"])
        if heads := rotary.get(name.split(".")[-2]):  # llama.cpp interleaves the rotary halves
            tensor = tensor.reshape(heads, 2, -1, tensor.shape[1]).swapaxes(1, 2).reshape(tensor.shape)
        renamed = names.get_name(name, try_suffixes=(".weight",))
        if tensor.ndim == 1:
            writer.add_tensor(renamed, widen(tensor))
        else:
            writer.add_tensor(renamed, quantize(tensor), raw_dtype=Q8_0)


def main(folder: Path, out: Path) -> None:
    config = json.loads((folder / "config.json").read_bytes())
    writer = gguf.GGUFWriter(out, "smollm3")
    add_shape(writer, config)
    add_tokenizer(writer, config, folder)
    for shard in sorted(folder.glob("*.safetensors")):
        add_tensors(writer, config, shard)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
