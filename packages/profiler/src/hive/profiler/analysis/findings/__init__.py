"""Why a run is slow. Each check measures the time that mending one fault could save."""
