"""What the models of several frameworks share."""
