"""The checkpoint format, and the migrations from the formats of earlier releases."""
