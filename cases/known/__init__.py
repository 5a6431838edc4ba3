"""Known divergences, and the models that reproduce them."""
