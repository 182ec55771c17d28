"""From a trained model to a decision: what-if scenarios, elasticities, and the best assortment and prices."""
