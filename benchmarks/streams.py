"""Streams of batches whose shapes change. Runs on Python 3.7 and later.

A ragged value is a pair of rows and lengths.
"""

import numpy as np

SHAPES = 24


def distinct(rng, choices, count=SHAPES):
    return [choices[index] for index in rng.permutation(len(choices))[:count]]


def image(rng, *shape):
    return {"x": rng.rand(*shape).astype("float32")}


def pages(rng):
    sides = range(320, 961, 32)
    return [
        image(rng, 1, 3, *size) for size in distinct(rng, [(h, w) for h in sides for w in sides])
    ]


def text_lines(rng):
    return [image(rng, 6, 3, 32, width) for width in distinct(rng, range(200, 901))]


def three_widths(rng):
    return [image(rng, 6, 3, 32, width) for width in (200, 320, 480)] * 300


def padded_tokens(rng):
    def batch(rows, length):
        words, labels = rng.randint(4000, size=(2, rows, length, 1))
        return {"words": words, "label": labels.reshape(-1, 1)}

    return [batch(1024 // length, length) for length in distinct(rng, range(16, 129))]


def sentences(rng):
    lengths = distinct(rng, range(1, 201), 200)
    return [{"words": (rng.randint(1, 5000, size=(n, 1)), np.array([n]))} for n in lengths]


# Each stream's case, and what draws it.
STREAMS = {
    "pages": ("ppocr_v3_detection", pages),
    "text_lines": ("ppocr_v2_english_recognition", text_lines),
    "padded_tokens": ("transformer", padded_tokens),
    "sentences": ("lac_word_segmentation", sentences),
    "three_widths": ("ppocr_v2_english_recognition", three_widths),
}
