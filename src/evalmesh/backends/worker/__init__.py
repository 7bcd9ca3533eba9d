"""The worker's side of every engine: find the evaluations that a request names, run them, and reply."""
