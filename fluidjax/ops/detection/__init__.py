"""Object detection: anchors, training targets, losses, RoI pooling and suppression."""
