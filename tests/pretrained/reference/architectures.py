"""Writes inputs, weights and outputs of transformers: `python architectures.py NAME FILE.npz`."""

import sys

import huggingface_hub
import numpy as np
import safetensors.torch
import torch
import transformers
from transformers.models.detr.modeling_detr import DetrDecoder
from transformers.models.mixtral.modeling_mixtral import MixtralSparseMoeBlock


def dinov2():
    model, found = transformers.AutoModel.from_pretrained("facebook/dinov2-small"), {}
    for index, size in enumerate([(518, 518), (224, 224), (98, 602)]):
        images = torch.randn(1, 3, *size)
        found[f"images_{index}"] = images.permute(0, 2, 3, 1)
        found[f"outputs_{index}"] = model(images).last_hidden_state
    return found


def detr():
    """Its sizes are `DetrConfig`'s defaults. The backbone would need timm, and is not used."""
    path = huggingface_hub.hf_hub_download("facebook/detr-resnet-50", "model.safetensors")
    tensors = safetensors.torch.load_file(path)
    weights = {
        name[len("model.decoder.") :].replace("out_proj", "o_proj").replace(".fc", ".mlp.fc"): value
        for name, value in tensors.items()
        if name.startswith("model.decoder.")
    }
    decoder = DetrDecoder(transformers.DetrConfig(attn_implementation="eager")).eval()
    decoder.load_state_dict(weights)
    queries = tensors["model.query_position_embeddings.weight"]
    memory, positions = torch.randn(2, 2, 60, 256)
    outputs = decoder(
        inputs_embeds=torch.zeros(2, *queries.shape),
        encoder_hidden_states=memory,
        spatial_position_embeddings=positions,
        object_queries_position_embeddings=queries.expand(2, -1, -1),
    ).last_hidden_state
    own = {"queries": queries, "memory": memory, "positions": positions, "outputs": outputs}
    return weights | own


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
    np.savez(sys.argv[2], **{name: value.numpy() for name, value in arrays.items()})
