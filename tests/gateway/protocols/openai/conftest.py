from tests.gateway.protocols.fixtures import new_user, read, read_in_node, sdk, shared_stack, user  # noqa: F401
