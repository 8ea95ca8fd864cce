import uvloop

from shared.bus.nodes import Node


def test_a_command_succeeds_on_a_connection_that_redis_has_closed(servers):
    async def run():
        node, other = Node(servers.redis_url), Node(servers.redis_url)
        (first,) = await node.exchange([("CLIENT", "ID")])
        assert await other.exchange([("CLIENT", "KILL", "ID", first)]) == [1]
        (second,) = await node.exchange([("CLIENT", "ID")])
        assert second > first
        await node.close_idle()
        await other.close_idle()

    uvloop.run(run())
