"""Simulators that make labelled images to train and test on."""
