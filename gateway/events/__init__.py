"""Events outside a turn's own stream: the feed, and the operator's view of webhooks."""
