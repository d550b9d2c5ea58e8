"""Records models as the predictor and the quantisers save them. See ../README.md."""
