"""A test bed of separate hosts: a server, a laptop and two nodes, in namespaces of their own."""
