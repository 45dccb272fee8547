"""What is on disk: the users' folder of images, and the state kept beside it."""
