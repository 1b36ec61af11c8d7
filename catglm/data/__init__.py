"""Users' frames and columns as validated arrays and level codes."""
