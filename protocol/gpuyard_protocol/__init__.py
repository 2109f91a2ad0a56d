"""What two or more sides of the market share. Not public API."""
