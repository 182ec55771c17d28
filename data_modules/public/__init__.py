"""The public data sets: one short recipe each, on top of the general table readers."""
