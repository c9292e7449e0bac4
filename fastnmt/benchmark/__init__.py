"""Measuring fastnmt beside its peers."""
