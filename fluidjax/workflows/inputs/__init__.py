"""Photos and tables as the arrays that a model takes."""
