"""Networks in plain torch: a batch in, utilities out."""
