"""Triton kernels, and the functions that launch them on contiguous tensors."""
