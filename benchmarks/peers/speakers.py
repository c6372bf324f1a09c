"""Runs sherpa-onnx's diarizer, and scores it and ours: an order on stdin, the figures on stdout."""

import json
import os
import sys
import tempfile
import time
from pathlib import Path

import onnx
import sherpa_onnx
from faster_whisper import decode_audio
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

THRESHOLDS = (0.5, 0.7, 0.9)  # of its clustering; the best on these very files counts
# What its own copies of the two models say of themselves.
SEGMENTER = {"sample_rate": 16_000, "window_size": 160_000, "num_speakers": 3, "num_classes": 7}
SEGMENTER |= {"receptive_field_size": 991, "receptive_field_shift": 270, "powerset_max_classes": 2}
EMBEDDER = {"framework": "3d-speaker", "language": "English", "sample_rate": 16_000}
EMBEDDER |= {"output_dim": 192, "normalize_samples": 1, "feature_normalize_type": "global-mean"}


def described(path, facts, folder):
    model, copy = onnx.load(path), Path(folder, f"{len(facts)}.onnx")
    onnx.helper.set_model_props(model, {name: str(value) for name, value in facts.items()})
    onnx.save(model, copy)
    return str(copy)


def error_rate(files, turns):
    def annotation(own):
        made = Annotation()
        for track, (start, end, speaker) in enumerate(own):
            made[Segment(start, end), track] = str(speaker)
        return made

    metric = DiarizationErrorRate(collar=0.5)  # its width: 0.25 s on either side
    for file, own in zip(files, turns, strict=True):
        whole = Timeline([Segment(0, file["seconds"])])
        metric(annotation(file["reference"]), annotation(own), uem=whole)
    return 100 * abs(metric)


def main():
    order, cores = json.load(sys.stdin), len(os.sched_getaffinity(0))
    files, runs = order["files"], []
    sounds = [decode_audio(file["path"]) for file in files]
    with tempfile.TemporaryDirectory() as folder:
        pyannote = sherpa_onnx.OfflineSpeakerSegmentationPyannoteModelConfig(
            model=described(order["segmenter"], SEGMENTER, folder)
        )
        config = sherpa_onnx.OfflineSpeakerDiarizationConfig(
            segmentation=sherpa_onnx.OfflineSpeakerSegmentationModelConfig(
                pyannote=pyannote, num_threads=cores
            ),
            clustering=sherpa_onnx.FastClusteringConfig(),
            embedding=sherpa_onnx.SpeakerEmbeddingExtractorConfig(
                model=described(order["embedder"], EMBEDDER, folder), num_threads=cores
            ),
        )
        for threshold in order.get("thresholds", THRESHOLDS):
            config.clustering = sherpa_onnx.FastClusteringConfig(threshold=threshold)
            diarizer, started = sherpa_onnx.OfflineSpeakerDiarization(config), time.perf_counter()
            results = [diarizer.process(sound).sort_by_start_time() for sound in sounds]
            seconds = time.perf_counter() - started
            runs.append(([[(t.start, t.end, t.speaker) for t in own] for own in results], seconds))

    def rates(kinds):
        chosen = [index for index, file in enumerate(files) if file["kind"] in kinds]
        own = [files[index] for index in chosen]
        peer = min(error_rate(own, [turns[index] for index in chosen]) for turns, _ in runs)
        return error_rate(own, [file["ours"] for file in own]), peer

    seconds = min(seconds for _, seconds in runs)
    json.dump({"rates": list(map(rates, order["groups"])), "seconds": seconds}, sys.stdout)


main()
