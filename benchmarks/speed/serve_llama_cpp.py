"""SmolLM2 in llama.cpp's own benchmark, on every core, in float32 or in its 8-bit format.

llama-bench feeds random ids and chooses no token, so it does a little less than the export.
Nothing reads its outputs, so the file gets no tokenizer, and keeps the checkpoint's rotary order.
"""

import json
import os
import subprocess
from pathlib import Path

from benchmarks.speed import work


def convert(folder: Path) -> None:
    import gguf
    import huggingface_hub
    import ml_dtypes  # noqa: F401  (it gives NumPy the checkpoint's bfloat16)
    import safetensors.numpy

    config, weights = (
        huggingface_hub.hf_hub_download(work.GENERATOR, name)
        for name in ("config.json", "model.safetensors")
    )
    sizes = json.loads(Path(config).read_text())
    writer = gguf.GGUFWriter(folder / "float32.gguf", "llama")
    writer.add_block_count(sizes["num_hidden_layers"])
    writer.add_context_length(sizes["max_position_embeddings"])
    writer.add_embedding_length(sizes["hidden_size"])
    writer.add_feed_forward_length(sizes["intermediate_size"])
    writer.add_head_count(sizes["num_attention_heads"])
    writer.add_head_count_kv(sizes["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(sizes["rms_norm_eps"])
    writer.add_vocab_size(sizes["vocab_size"])
    writer.add_tokenizer_model("no_vocab")
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, sizes["num_hidden_layers"])
    for name, weight in safetensors.numpy.load_file(weights).items():
        writer.add_tensor(names.get_name(name, [".weight"]), weight.astype("float32"))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    command = ["llama-quantize", folder / "float32.gguf", folder / "int8.gguf", "Q8_0"]
    subprocess.run(command, check=True)
    work.report()


def generate(file: Path) -> None:
    lengths, threads = ",".join(map(str, work.NEW_TOKENS)), len(os.sched_getaffinity(0))
    flags = f"-p 0 -n {lengths} -t {threads} -r 1 -o json".split()
    runs = json.loads(subprocess.check_output(["llama-bench", "-m", file, *flags]))
    work.report(**{work.rate_over(each["n_gen"]): each["avg_ts"] for each in runs})


if __name__ == "__main__":
    job = work.job()
    folder = Path(job["folder"])
    generate(folder / f"{job['precision']}.gguf") if "precision" in job else convert(folder)
