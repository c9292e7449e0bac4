"""Training a translator from parallel text."""
