"""One script for each version of the schema. A released script never changes."""
