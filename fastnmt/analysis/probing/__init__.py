"""What a frozen model knows of words (Belinkov et al. 2017). docs/probing.md is the manual."""
