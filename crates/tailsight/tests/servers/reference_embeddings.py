"""Prints as JSON the vectors that ONNX Runtime gives each text in the arguments, unbatched.

Usage: reference_embeddings.py FOLDER TEXT..., where FOLDER holds Xenova/all-MiniLM-L6-v2.
"""

import json
import sys

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

folder, *texts = sys.argv[1:]
session = onnxruntime.InferenceSession(f"{folder}/onnx/model.onnx")
tokenizer = Tokenizer.from_file(f"{folder}/tokenizer.json")
tokenizer.no_padding()
tokenizer.enable_truncation(256)


def embed(text):
    ids = np.array([tokenizer.encode(text).ids], dtype=np.int64)
    inputs = {
        "input_ids": ids,
        "attention_mask": np.ones_like(ids),
        "token_type_ids": np.zeros_like(ids),
    }
    mean = session.run(None, inputs)[0][0].mean(axis=0)
    return {"tokens": ids.size, "vector": (mean / np.linalg.norm(mean)).tolist()}


json.dump([embed(text) for text in texts], sys.stdout)
