"""B-mode lung ultrasound, drawn in beam space and converted to a screen. Every parameter is drawn widely."""
