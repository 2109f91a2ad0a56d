"""From a contract's ABI to bytes, and from bytes to the model's types."""
