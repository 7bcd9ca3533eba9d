"""What an evaluation is, and how one is run on one record."""
