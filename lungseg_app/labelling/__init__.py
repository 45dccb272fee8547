"""One studies folder in use: proposals, the queue, labels and their history."""
