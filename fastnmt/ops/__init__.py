"""The operations that models are written in, and their recording for export."""
