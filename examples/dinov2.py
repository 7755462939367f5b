"""DINOv2 (Oquab et al. 2023) from this package's layers, fine-tuned as a classifier.

It loads the weights of facebook/dinov2-small, freezes all but the last blocks, and trains on a
folder that has one subfolder of images for each class. It needs the extra `pretrained`.

    python examples/dinov2.py photos --epochs 3 --export serving/photos

The export maps `(batch, size, size, 3)`, with values from 0 to 255, to the classes' probabilities.
"""

import argparse
import json
from pathlib import Path

import huggingface_hub
import keras
import numpy as np
import safetensors.numpy

import keras_transformer_blocks as ktb

MEAN, SPREAD = np.array([0.485, 0.456, 0.406]), np.array([0.229, 0.224, 0.225])  # ImageNet's


def download(name: str = "facebook/dinov2-small") -> Path:
    files = ["config.json", "model.safetensors"]
    return Path(huggingface_hub.snapshot_download(name, allow_patterns=files))


def new_backbone(config: dict) -> keras.Model:
    """Normalized images of any size that the patches divide, to a class token and the patches."""
    width = config["hidden_size"]
    patches = ktb.layers.PatchEmbedding(
        config["patch_size"], width, position="learned", input_size=config["image_size"]
    )
    encoder = ktb.layers.Encoder(
        config["num_hidden_layers"],
        config["num_attention_heads"],
        config["mlp_ratio"] * width,
        activation="gelu",
        norm_placement="pre",
        layer_scale=config["layerscale_value"],
        epsilon=config["layer_norm_eps"],
    )
    images = keras.Input((None, None, 3))
    return keras.Sequential([images, patches, ktb.layers.LearnedTokens(1), encoder])


def load_backbone(folder: Path) -> keras.Model:
    backbone = new_backbone(json.loads((folder / "config.json").read_text("utf-8")))
    patches, token, encoder = backbone.layers
    tensors = safetensors.numpy.load_file(folder / "model.safetensors")

    def fill(layer: keras.Layer, name: str) -> None:
        """PyTorch stores a kernel with its axes reversed."""
        layer.set_weights([tensors[f"{name}.weight"].T, tensors[f"{name}.bias"]])

    name = "embeddings.patch_embeddings.projection"
    kernel = tensors[f"{name}.weight"].transpose(2, 3, 1, 0)  # (height, width, channels, features)
    patches.projection.set_weights([kernel.reshape(-1, kernel.shape[-1]), tensors[f"{name}.bias"]])
    positions = tensors["embeddings.position_embeddings"][0]  # the first is the class token's
    patches.embeddings.assign(positions[1:].reshape(patches.embeddings.shape))
    token.embeddings.assign(tensors["embeddings.cls_token"][0] + positions[:1])
    for index, block in enumerate(encoder.blocks):
        name, attention = f"encoder.layer.{index}", block.self_attention
        fill(attention.query_dense, f"{name}.attention.attention.query")
        fill(attention.key_dense, f"{name}.attention.attention.key")
        fill(attention.value_dense, f"{name}.attention.attention.value")
        fill(attention.output_dense, f"{name}.attention.output.dense")
        fill(block.feed_forward.intermediate_dense, f"{name}.mlp.fc1")
        fill(block.feed_forward.output_dense, f"{name}.mlp.fc2")
        for number, add_norm in ((1, block.self_attention_norm), (2, block.feed_forward_norm)):
            fill(add_norm.norm, f"{name}.norm{number}")
            add_norm.scale.assign(tensors[f"{name}.layer_scale{number}.lambda1"])
    fill(encoder.final_norm, "layernorm")
    return backbone


def new_classifier(backbone: keras.Model, size: int, classes: int, tuned: int) -> keras.Model:
    """Only the last `tuned` blocks, the final norm and the head train."""
    patches, token, encoder = backbone.layers
    for layer in (patches, token, *encoder.blocks[: max(len(encoder.blocks) - tuned, 0)]):
        layer.trainable = False
    return keras.Sequential(
        [
            keras.Input((size, size, 3)),
            keras.layers.Normalization(mean=255 * MEAN, variance=(255 * SPREAD) ** 2),
            backbone,
            ktb.layers.Pooling("first"),
            keras.layers.Dense(classes, "softmax", kernel_initializer="zeros"),
        ]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("images", metavar="DIR", help="with a subfolder for each class")
    parser.add_argument("--size", type=int, default=224, help="a multiple of 14")
    parser.add_argument("--tuned-blocks", type=int, default=2)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--export", metavar="DIR", help="also write a SavedModel to DIR/1")
    arguments = parser.parse_args()
    training, validation = keras.utils.image_dataset_from_directory(
        arguments.images,
        image_size=(arguments.size, arguments.size),
        batch_size=16,
        validation_split=0.2,
        subset="both",
        seed=0,
    )
    backbone, classes = load_backbone(download()), training.class_names
    model = new_classifier(backbone, arguments.size, len(classes), arguments.tuned_blocks)
    model.compile(
        keras.optimizers.AdamW(1e-4), "sparse_categorical_crossentropy", None, ["accuracy"]
    )
    model.fit(training, validation_data=validation, epochs=arguments.epochs, shuffle=False)
    print(f"Classes: {classes}")
    if arguments.export:
        print(ktb.serving.export_model(model, arguments.export))


if __name__ == "__main__":
    main()
