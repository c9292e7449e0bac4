"""A model's scores in another system's n-best lists and phrase tables. See docs/rescoring.md."""
