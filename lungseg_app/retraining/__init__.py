"""One retraining run: what it learns from, the split, and the verdict."""
