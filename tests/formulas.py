"""The paper's formulas in NumPy. Each takes a layer only to read its weights."""

import numpy as np

from tests.helpers import log_softmax


def positions(length, width, max_wavelength=10000):
    table = np.zeros((length, width))
    for position in range(length):
        for column in range(width):
            angle = position / max_wavelength ** (column // 2 * 2 / width)
            table[position, column] = np.cos(angle) if column % 2 else np.sin(angle)
    return table


def layer_norm(layer, x):
    gamma, beta = layer.get_weights()
    return gamma * (x - x.mean(-1, keepdims=True)) / np.sqrt(x.var(-1, keepdims=True) + 1e-5) + beta


def feed_forward(layer, x):
    w1, b1, w2, b2 = layer.get_weights()
    return np.maximum(0, x @ w1 + b1) @ w2 + b2


def attention(layer, x, context, causal=False):
    wq, bq, wk, bk, wv, bv, wo, bo = layer.get_weights()
    projected = (x @ wq + bq, context @ wk + bk, context @ wv + bv)
    heads = []
    for q, k, v in zip(*(np.split(p, layer.num_heads, axis=-1) for p in projected), strict=True):
        logits = q @ k.swapaxes(1, 2) / np.sqrt(q.shape[-1])
        if causal:
            logits = logits + np.triu(np.full(logits.shape[1:], -1e9), k=1)
        heads.append(np.exp(log_softmax(logits)) @ v)
    return np.concatenate(heads, axis=-1) @ wo + bo


def residual(add_norm, x, sublayer):
    if add_norm.norm_placement == "pre":
        return x + sublayer(layer_norm(add_norm, x))
    return layer_norm(add_norm, x + sublayer(x))


def block(layer, x, context=None, causal=False):
    x = residual(
        layer.self_attention_norm, x, lambda h: attention(layer.self_attention, h, h, causal)
    )
    if context is not None:
        x = residual(
            layer.cross_attention_norm, x, lambda h: attention(layer.cross_attention, h, context)
        )
    return residual(layer.feed_forward_norm, x, lambda h: feed_forward(layer.feed_forward, h))


def stack(layer, x, context=None, causal=False):
    for each in layer.blocks:
        x = block(each, x, context, causal)
    return layer_norm(layer.final_norm, x) if layer.options.norm_placement == "pre" else x
