"""The providers, which create and remove a cluster's machines."""
