"""The work of the commands that talk to a gateway. They do so through `anabranch_client`."""
