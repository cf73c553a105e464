"""The checks that say why a run is slow. `checks.py` lists them all.

Each check measures the time that fixing one kind of fault could save.
"""
