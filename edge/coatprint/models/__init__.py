"""Which models a box uses, and changing them without losing a cow."""
