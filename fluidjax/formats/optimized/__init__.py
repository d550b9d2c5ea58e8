"""Programs as the predictor's passes and the quantisers leave them, put back into plain ops."""
