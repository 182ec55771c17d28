"""From a batch's features and ids to the vectors that nets take."""
