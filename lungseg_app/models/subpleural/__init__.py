"""Subpleural lesions in ultrasound: a global BRN locates them, and a local BRN outlines them."""
