"""From files, data frames and the Hub to polars frames, and results back out."""
