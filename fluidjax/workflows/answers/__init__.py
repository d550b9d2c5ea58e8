"""What a model's outputs say of each input: its classes, its boxes, its mask or its values."""
