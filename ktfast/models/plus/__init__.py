"""deep-irt-plus, the default model."""
