"""Tools that call the operations of an OpenAPI document.

Each operation of an OpenAPI 3.0 or 3.1 document becomes the tool `SERVER__OPERATION_ID`. An operation without
an `operationId` gets one such as `get_tasks_id`. FastAPI makes long ids, unless you give it
`generate_unique_id_function=lambda route: route.name`.

**Arguments.** A tool's arguments are the operation's path and query parameters, and the properties of its
body. If the body is not a plain object, or shares a name with a parameter, it is the one argument `body`. It
may be JSON, a URL-encoded form or plain text. The worker checks the arguments' names, and your API must check
their values.

- The model cannot set the host, a header or a cookie. The document's `servers`, and its header and cookie
  parameters, are ignored.
- A path parameter is refused if it has a slash, a backslash or a control character, or is only dots. So is
  one that would make the path of another operation, as `export` or `Export` does in `/tasks/{id}` beside
  `/tasks/export`.
- An object in the query, whose keys by default become parameters of their own, takes only the properties that
  its schema declares, even with `additionalProperties`. One that declares none is not offered. With the style
  `deepObject`, keys stay within the parameter's name, so it takes any that have no square bracket.
- No argument can repeat a name that another has put in the query, or change a query that is part of the path,
  as in `/tasks?view=mine`.
- References may be recursive. One to another file or host is never fetched, so bundle such a document first.
- A tool shows `max_schema_bytes` of the schemas that it refers to, the nearest first. The rest take any
  value.
- `readOnly` properties and examples are left out, and a description is cut at 1,000 bytes. Names and schemas
  are then adapted for providers, as an MCP tool's are.

An operation is left out if its body has another type, such as `multipart/form-data`, if a path parameter has
the style `label` or `matrix`, if it requires an object in the query that is not offered, or if its schema is
invalid or refers elsewhere. The worker logs `openapi_operation_left_out`, and `anabranch check` shows the
cause.

**Replies.** The worker reads up to `max_reply_bytes`, masks any key or token that the reply repeats, and
keeps no cookies.

- For a 2xx status, the model gets the body if it is text, or the status if there is no body.
- For 4xx or 5xx, it gets an error with the status, `Retry-After`, and the first 4,000 bytes of a body that is
  not HTML.
- A redirect is an error, and is not followed.
- If the API cannot be reached, the error says that the call was not made. After a dropped connection or a
  timeout it says, except for `GET`, that the call may have taken effect.

**Loading the document.** A worker reads it as it starts and every `refresh_seconds`, so a new operation needs
no restart. It sends `headers` along only if `spec` is on the host of `base_url`, and never sends a user's
token. A file that cannot be read stops the start. A URL is tried every 2 seconds until it answers, and the
worker logs `openapi_not_loaded` meanwhile. If a later read fails, the tools stay as they were.
"""
