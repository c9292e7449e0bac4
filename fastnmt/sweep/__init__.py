"""Varying one setting at a time over several seeds, as Britz et al. 2017 did."""
