"""Quantizes distilgpt2 to three formats, saves and reloads each, and prints its size, time and perplexity.

It needs torch, transformers and safetensors, and downloads the model (350 MB) from the Hugging Face hub.
"""

import math
import tempfile
import timeit
from pathlib import Path
from pydoc_data.topics import topics

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoModelForCausalLM, AutoTokenizer

import xops

MODEL = "distilbert/distilgpt2"
FORMATS = ["q8_0", "q4_0", "mxfp4"]
# Chapters of the language reference, which Python ships for `help`.
TEXT = "\n".join(topics[name] for name in ("objects", "naming", "exceptions"))
CONTEXT = 512


def quantize(weights, name):
    """The layers' matrices become QArrays. Embeddings, biases and norms stay float32."""
    return {
        # GPT-2 holds a matrix as (inputs, outputs), and blocks should run along the inputs.
        key: xops.cast(w.T, name) if w.ndim == 2 and ".h." in key else w
        for key, w in weights.items()
    }


def dequantize(weights):
    return {key: xops.cast(w, "float32").T if isinstance(w, xops.QArray) else w for key, w in weights.items()}


def save(weights, path):
    flat = {}
    for key, w in weights.items():
        if isinstance(w, xops.QArray):
            flat |= {f"{key}:{entry}": array for entry, array in w.to_arrays().items()}
        else:
            flat[key] = w
    save_file(flat, path)


def load(path):
    weights, quantized = {}, {}
    for name, array in load_file(path).items():
        key, _, entry = name.partition(":")
        if entry:
            quantized.setdefault(key, {})[entry] = array
        else:
            weights[key] = array
    return weights | {key: xops.QArray.from_arrays(arrays) for key, arrays in quantized.items()}


def perplexity(model, weights, tokens):
    losses = [
        torch.func.functional_call(model, weights, (), {"input_ids": row, "labels": row}).loss
        for row in tokens.split(1)
    ]
    return math.exp(sum(losses) / len(losses))


def timed(function, *args):
    """The result, and the milliseconds of the best of a few calls, since the first ones compile kernels."""
    return function(*args), 1000 * min(timeit.repeat(lambda: function(*args), number=1, repeat=5))


@torch.no_grad()
def main(folder):
    model = AutoModelForCausalLM.from_pretrained(MODEL).eval()
    tokens = AutoTokenizer.from_pretrained(MODEL)(TEXT, return_tensors="pt", verbose=False).input_ids[0]
    tokens = tokens.unfold(0, CONTEXT, CONTEXT)
    weights = dict(model.named_parameters())
    print(f"{MODEL}, on {tokens.numel()} tokens")
    print("format   layers, MB  file, MB  quantize, ms  dequantize, ms  perplexity")
    for name in ["float32", *FORMATS]:
        path = folder / f"{name}.safetensors"
        held, to_codes = (weights, 0) if name == "float32" else timed(quantize, weights, name)
        save(held, path)
        held = load(path)
        values, to_values = timed(dequantize, held)
        layers = sum(w.nbytes for key, w in held.items() if ".h." in key)
        print(
            f"{name:8} {layers / 1e6:10.1f} {path.stat().st_size / 1e6:9.1f} {to_codes:13.0f} "
            f"{to_values:15.0f} {perplexity(model, values, tokens):11.2f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(Path(folder))
