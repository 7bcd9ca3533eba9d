"""Coroutines that are queued for a service, and have not been able to ask it anything yet.

Like time in a pool's queue, theirs does not count toward a timeout. Otherwise a small quota would
time out most of the coroutines that a batch starts at once. A deadline still ends them.
"""

waiting_for_turn: set[object] = set()
"""Their tasks."""
