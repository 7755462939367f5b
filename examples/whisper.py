"""Whisper (Radford et al. 2022) from this package's layers, with its search and its export.

It loads the weights of openai/whisper-tiny, transcribes English speech, and can write a SavedModel
for TF Serving that maps log-mel frames `(batch, 3000, 80)` to ids. It needs the extra `pretrained`.

    python examples/whisper.py speech.wav --beams 4 --export serving/whisper

A recording is a WAV file of up to 30 seconds: 16 kHz, 16 bits, one channel.
"""

import argparse
import json
import wave
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import safetensors.numpy
from keras import ops

import keras_transformer_blocks as ktb

RATE, WINDOW, HOP, FRAMES = 16_000, 400, 160, 3000
LONGEST_OUTPUT = 224


class Whisper(keras.Model):
    """`(frames, target_ids)` to logits. Its arguments are the checkpoint's two JSON files."""

    def __init__(self, config: dict, generation: dict) -> None:
        super().__init__()
        width, self.padding_id = config["d_model"], generation["pad_token_id"]
        self.end_id = generation["eos_token_id"]
        self.prompt = (
            generation["decoder_start_token_id"],
            generation["lang_to_id"]["<|en|>"],
            generation["task_to_id"]["transcribe"],
            generation["no_timestamps_token_id"],
        )
        every_id = np.arange(config["vocab_size"])
        self.never = np.isin(every_id, generation["suppress_tokens"])
        self.never_first = np.isin(every_id, generation["begin_suppress_tokens"])

        def stack(kind: type, side: str, max_length: int) -> keras.Layer:
            sizes = (config[f"{side}_{size}"] for size in ("layers", "attention_heads", "ffn_dim"))
            options = {"activation": "gelu", "norm_placement": "pre", "position": "learned"}
            return kind(*sizes, max_length=max_length, **options)

        self.conv1 = keras.layers.Conv1D(width, 3, activation="gelu")
        self.conv2 = keras.layers.Conv1D(width, 3, strides=2, activation="gelu")
        self.encoder = stack(ktb.layers.Encoder, "encoder", config["max_source_positions"])
        self.embedding = ktb.layers.TokenEmbedding(len(every_id), width, padding_id=None)
        self.decoder = stack(ktb.layers.Decoder, "decoder", config["max_target_positions"])

    def encode(self, frames):
        for conv in (self.conv1, self.conv2):
            frames = conv(ops.pad(frames, [(0, 0), (1, 1), (0, 0)]))
        return self.encoder(frames, training=False)

    def call(self, inputs):
        frames, target_ids = inputs
        y = self.decoder(self.embedding(target_ids), self.encode(frames))
        return ops.matmul(y, ops.transpose(self.embedding.embeddings))

    def generate(self, frames, max_new_tokens=LONGEST_OUTPUT, **options):
        memory = self.encode(frames)
        rows = ops.shape(memory)[0]
        prompts = ops.broadcast_to(ops.array(self.prompt, "int32"), (rows, len(self.prompt)))
        cache = self.decoder.new_cache(rows, len(self.prompt) + max_new_tokens, context=memory)
        # The search feeds in the prompt's last token. The others go into the cache at once.
        _, cache = self.decoder.step(self.embedding(prompts[:, :-1]), cache)
        table = ops.transpose(self.embedding.embeddings)

        def step(ids, state):
            cache, is_first = state
            y, cache = self.decoder.step(self.embedding(ids[:, None]), cache)
            banned = ops.logical_or(self.never, ops.logical_and(is_first, self.never_first))
            logits = ops.where(banned, float("-inf"), ops.matmul(y[:, 0], table))
            return logits, (cache, ops.zeros_like(is_first))

        return ktb.decoding.search(
            step,
            (cache, ops.ones((rows, 1), "bool")),
            prompts[:, -1],
            end_id=self.end_id,
            padding_id=self.padding_id,
            max_new_tokens=max_new_tokens,
            **options,
        )


def download(name: str = "openai/whisper-tiny") -> Path:
    files = ["*config.json", "vocab.json", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))


def read_json(folder: Path, name: str) -> dict:
    return json.loads((folder / f"{name}.json").read_text("utf-8"))


def load_model(folder: Path) -> Whisper:
    config = read_json(folder, "config")
    model = Whisper(config, read_json(folder, "generation_config"))
    model((np.zeros((1, 2, config["num_mel_bins"]), "float32"), np.zeros((1, 1), "int32")))
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")

    def fill(layer: keras.Layer, name: str) -> None:
        """PyTorch stores a kernel with its axes reversed. Whisper's keys have no bias."""
        weight = tensors[f"model.{name}.weight"].T
        layer.set_weights([weight, tensors.get(f"model.{name}.bias", np.zeros(weight.shape[-1]))])

    def fill_attention(attention: keras.Layer, add_norm: keras.Layer, name: str) -> None:
        fill(attention.query_dense, f"{name}.q_proj")
        fill(attention.key_dense, f"{name}.k_proj")
        fill(attention.value_dense, f"{name}.v_proj")
        fill(attention.output_dense, f"{name}.out_proj")
        fill(add_norm, f"{name}_layer_norm")

    fill(model.conv1, "encoder.conv1")
    fill(model.conv2, "encoder.conv2")
    model.embedding.set_weights([tensors["model.decoder.embed_tokens.weight"]])
    for side, stack in (("encoder", model.encoder), ("decoder", model.decoder)):
        stack.added_positions.set_weights([tensors[f"model.{side}.embed_positions.weight"]])
        fill(stack.final_norm, f"{side}.layer_norm")
        for index, block in enumerate(stack.blocks):
            name = f"{side}.layers.{index}"
            fill_attention(block.self_attention, block.self_attention_norm, f"{name}.self_attn")
            if side == "decoder":
                cross = (block.cross_attention, block.cross_attention_norm)
                fill_attention(*cross, f"{name}.encoder_attn")
            fill(block.feed_forward.intermediate_dense, f"{name}.fc1")
            fill(block.feed_forward.output_dense, f"{name}.fc2")
            fill(block.feed_forward_norm, f"{name}.final_layer_norm")
    return model


def read_samples(path: str) -> np.ndarray:
    with wave.open(str(path)) as file:
        form = (file.getframerate(), file.getsampwidth(), file.getnchannels())
        if form != (RATE, 2, 1) or file.getnframes() > FRAMES * HOP:
            raise SystemExit(
                f"{path} must have at most 30 seconds, at 16 kHz with 16 bits and one channel. "
                "`sox IN -r 16000 -b 16 -c 1 OUT.wav` converts a recording."
            )
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15


def log_mel_frames(samples: np.ndarray, folder: Path) -> np.ndarray:
    """(3000, 80): 30 seconds, with silence after the samples."""
    padded = np.pad(np.pad(samples, (0, FRAMES * HOP - len(samples))), WINDOW // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, WINDOW)[::HOP][:FRAMES]
    power = np.abs(np.fft.rfft(windows * np.hanning(WINDOW + 1)[:-1])) ** 2
    filters = np.array(read_json(folder, "preprocessor_config")["mel_filters"])
    decades = np.log10(np.maximum(power @ filters.T, 1e-10))
    return (np.maximum(decades, decades.max() - 8) / 4 + 1).astype("float32")


def text_of(ids: list[int], folder: Path) -> str:
    """The vocabulary writes each byte as a visible character, as GPT-2's does."""
    hidden = [*range(33), *range(127, 161), 173]
    to_byte = {256 + place: byte for place, byte in enumerate(hidden)}
    pieces = {number: piece for piece, number in read_json(folder, "vocab").items()}
    written = "".join(pieces.get(number, "") for number in ids).replace("<|endoftext|>", "")
    return written.translate(to_byte).encode("latin-1").decode(errors="replace").strip()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("recordings", nargs="*", metavar="WAV")
    parser.add_argument("--beams", type=int, default=4)
    parser.add_argument("--export", metavar="DIR", help="also write a SavedModel to DIR/1")
    arguments = parser.parse_args()
    if not arguments.recordings and not arguments.export:
        parser.error("give a recording, or --export")
    folder = download()
    model = load_model(folder)
    for path in arguments.recordings:
        frames = log_mel_frames(read_samples(path), folder)
        found = model.generate(frames[None], beams=arguments.beams)
        text = text_of(ops.convert_to_numpy(found["ids"][0]).tolist(), folder)
        print(f"{text} [truncated]" if found["truncated"][0] else text)
    if arguments.export:
        spec = keras.InputSpec(shape=(None, FRAMES, 80), dtype="float32")
        options = {"beams": arguments.beams, "max_new_tokens": LONGEST_OUTPUT}
        print(ktb.serving.export_search(model, arguments.export, spec, **options))


if __name__ == "__main__":
    main()
