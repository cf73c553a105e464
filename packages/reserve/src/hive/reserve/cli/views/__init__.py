"""How results are shown: as tables, as text and as JSON."""
