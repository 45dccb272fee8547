"""The MONAI Label app. No other package imports monailabel."""
