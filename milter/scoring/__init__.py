"""From a message and a model to a verdict, and its explanation."""
