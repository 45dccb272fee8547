"""Whether retraining helps, and whether its verdict can be believed."""
