"""From a trained model to a decision: scenarios, elasticities, willingness to pay, and assortments and prices."""
