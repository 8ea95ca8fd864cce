from tests.gateway.protocols.fixtures import cluster, new_user, read, read_in_node, sdk, user  # noqa: F401
