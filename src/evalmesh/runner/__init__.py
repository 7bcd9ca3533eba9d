"""The caller's side: take records, cut them into jobs, and hand back results."""
