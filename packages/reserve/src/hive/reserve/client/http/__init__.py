"""A calendar on a team's server, reached over HTTP."""
