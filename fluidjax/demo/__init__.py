"""A small convolutional network that Fluid 1.8.5 trained on handwritten digits, and its data.

`MODEL` takes `image`, float32 [N, 1, 8, 8], and gives the probabilities of the ten digits.
`DATA` holds `train_images`, `train_labels`, `test_images`, `test_labels`, and the
`test_probabilities` that Fluid computed. `train_in_fluid.py` made both.

The images are "Optical Recognition of Handwritten Digits" by E. Alpaydin and C. Kaynak (1998),
UCI Machine Learning Repository, licensed CC BY 4.0, with their pixels scaled to 0..1.
"""

from pathlib import Path

MODEL = Path(__file__).parent / "model"
DATA = Path(__file__).parent / "digits.npz"
