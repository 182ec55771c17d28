"""What cells mean: numbers, flags, ids, dates and formulas."""
