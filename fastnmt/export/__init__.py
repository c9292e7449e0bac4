"""Model files: writing them, exporting PyTorch models to them, importing other toolkits."""
