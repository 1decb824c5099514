"""The family for natural-language tokens, with its vocabulary and its prior."""
