"""How long users wait, beside baselines that are timed in the same run."""
