"""Whisper's greedy tokens in transformers: `python transcribe.py NAME WAV ...` prints JSON."""

import json
import sys
import wave

import numpy as np
import transformers


def main():
    name, *paths = sys.argv[1:]
    model = transformers.WhisperForConditionalGeneration.from_pretrained(name)
    extractor, outputs = transformers.WhisperFeatureExtractor.from_pretrained(name), []
    for path in paths:
        with wave.open(path) as file:
            samples = np.frombuffer(file.readframes(file.getnframes()), "<i2") / 2**15
        features = extractor(samples, sampling_rate=16_000, return_tensors="pt").input_features
        options = {"language": "en", "task": "transcribe", "num_beams": 1, "max_new_tokens": 224}
        outputs.append(model.generate(features, **options)[0].tolist())
    print(json.dumps(outputs))


if __name__ == "__main__":
    main()
