"""The Transformer Choice Net: the paper's net, the default, and the layers that they share."""
