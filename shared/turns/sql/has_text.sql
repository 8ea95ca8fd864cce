-- Tells whether a message has the text that a client refers to, as it is stored or as it was before a hook rewrote it.
--
-- `reference` is a `_Reference` of gateway/turns/placement/by_client_ids.py.
CREATE FUNCTION has_text_v1(content text, metadata jsonb, reference jsonb) RETURNS boolean
LANGUAGE sql STABLE AS $$
    SELECT sha256(convert_to(content, 'UTF8')) = decode(reference ->> 'text_hash', 'base64')
        OR (metadata ->> 'sent_digest' = reference ->> 'sent_digest') IS TRUE
$$;
