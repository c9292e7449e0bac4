"""Cross-lingual pretraining (Lample and Conneau 2019), and what is fine-tuned from it."""
