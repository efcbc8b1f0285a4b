"""Ray Data stages, and the Dataset-to-Dataset functions made of them."""
