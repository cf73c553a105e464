"""The use cases for nodes and GPUs. Start with `service.NodeService`."""
