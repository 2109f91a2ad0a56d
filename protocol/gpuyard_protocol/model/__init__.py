"""Pure types and parsers: no I/O."""
