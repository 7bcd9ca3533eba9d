"""The caller's side of every engine. An engine adds only a `Transport`, which moves bytes."""
