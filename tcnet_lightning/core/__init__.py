"""The types and helpers that every layer shares: batches, the schema, errors, files and output."""
