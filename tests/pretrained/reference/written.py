"""What transformers gives for folders that `ktb.pretrained.save` wrote.

python written.py OUT.npz < jobs.json, which has each folder's `inputs`. A missing or an unexpected
tensor is an error.
"""

import json
import sys

import numpy as np
import torch
import transformers

outputs = []
for folder, inputs in json.load(sys.stdin).items():
    kind = getattr(transformers, transformers.AutoConfig.from_pretrained(folder).architectures[0])
    model, loading = kind.from_pretrained(folder, output_loading_info=True)
    assert not any(loading.values()), (folder, loading)
    assert model.dtype == torch.float32 and transformers.AutoTokenizer.from_pretrained(folder)
    with torch.no_grad():
        outputs.append(model.eval()(**{n: torch.tensor([ids]) for n, ids in inputs.items()})[0])
np.savez(sys.argv[1], *(each.numpy() for each in outputs))
