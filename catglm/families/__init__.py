"""Response distributions and links. Arrays only."""
