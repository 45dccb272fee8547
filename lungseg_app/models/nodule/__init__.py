"""CT nodules: a lung mask and a finder locate them, and WI-U-Net++ outlines them."""
