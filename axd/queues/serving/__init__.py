"""Is the side of a queue's host, which alone decides who has a task."""
