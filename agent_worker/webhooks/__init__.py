"""Delivers the outbox of events to webhooks.

Each event is a `POST` of `{type, timestamp, data}`, signed as Standard Webhooks defines. It is stored in the
transaction that causes it, so none is lost and none is sent for something that did not happen. It is
delivered at least once, in no fixed order. Drop repeats by the `webhook-id` header, and order by `timestamp`.

A 2xx status within `ANABRANCH_WEBHOOK_TIMEOUT_SECONDS` counts as delivered. Anything else, including a
redirect, is tried again. By default the pauses double from a second up to an hour, for a day. A slow receiver
delays only its own events. While Redis is down, deliveries wait.

Deliveries are deleted after `ANABRANCH_WEBHOOK_KEEP_DAYS`, with their user or organisation, and with a note
that is purged. Purging a chat leaves them.

Give all workers the same webhooks, since the one that started last decides which events are stored. The
deliveries of a webhook that you remove or rename stay `pending` until they are deleted. To change a secret,
have the receiver accept both the old and the new one until all workers have restarted.
"""
