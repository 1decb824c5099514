"""The evaluation of each density form on tiles."""
