"""How each kind of destination is spoken to."""
