"""Table readers, their checks, one ragged store and its batches."""
