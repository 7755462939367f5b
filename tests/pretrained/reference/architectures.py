"""Writes inputs, weights and outputs of transformers: `python architectures.py NAME FILE.npz`."""

import sys

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
import transformers
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock


def dinov2():
    model, found = transformers.AutoModel.from_pretrained("facebook/dinov2-small"), {}
    for index, size in enumerate([(518, 518), (224, 224), (98, 602)]):
        images = torch.randn(1, 3, *size)
        found[f"images_{index}"] = images.permute(0, 2, 3, 1)
        found[f"outputs_{index}"] = model(images).last_hidden_state
    return found


def detr():
    """The decoder gets the positions and the encoder's output that it gets in the whole model.

    Random vectors in their place make its attention so sharp that transformers' own float32
    differs from its float64 by 3e-4. The published backbone needs timm, so this one is random.
    """
    backbone = transformers.ResNetConfig(depths=[1] * 4, out_features=["stage4"])
    model, given = transformers.DetrModel(transformers.DetrConfig(backbone_config=backbone)), {}
    path = huggingface_hub.hf_hub_download("facebook/detr-resnet-50", "model.safetensors")
    weights = {
        name.removeprefix("model.").replace("out_proj", "o_proj").replace(".fc", ".mlp.fc"): value
        for name, value in safetensors.torch.load_file(path).items()
        if "backbone" not in name
    }
    assert all("backbone" in name for name in model.load_state_dict(weights, False).missing_keys)
    model.decoder.register_forward_pre_hook(lambda _, __, own: given.update(own), with_kwargs=True)
    return model.decoder.state_dict() | {
        "outputs": model.eval()(torch.randn(2, 3, 256, 320)).last_hidden_state,
        "queries": model.query_position_embeddings.weight,
        "memory": given["encoder_hidden_states"],
        "positions": given["spatial_position_embeddings"],
    }


def mixtral():
    layer = MixtralSparseMoeBlock(transformers.MixtralConfig(hidden_size=32, intermediate_size=48))
    for weight in layer.parameters():
        weight.normal_(std=0.3)
    inputs = torch.randn(3, 20, 32)
    return {**layer.state_dict(), "inputs": inputs, "outputs": layer.eval()(inputs)}


if __name__ == "__main__":
    torch.manual_seed(0)
    with torch.no_grad():
        arrays = {"dinov2": dinov2, "detr": detr, "mixtral": mixtral}[sys.argv[1]]()
    np.savez(sys.argv[2], **{name: value.detach().numpy() for name, value in arrays.items()})
