"""The examples that the injection detector's weights come from."""
