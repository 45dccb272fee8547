"""The papers' claims, tested: each variant is trained on the same samples for the same number of steps."""
