"""The chat-completions API, as OpenAI and the many providers that follow it speak it.

Reasoning becomes `thought_delta` whether it comes as `reasoning_content`, `reasoning`, `reasoning_details`,
or a leading `<think>`, `<thinking>` or `<thought>` tag. A stream with no finish reason counts as broken off.
A tool call whose arguments are cut short, or are no JSON object, is not run, and the model is told why.

An image in a tool's result is sent in a user message after the round's results. `output_schema` is sent as
`response_format`, but outside OpenAI only when no tool may be called. For tools, vLLM must be started with
`--enable-auto-tool-choice` and `--tool-call-parser`.
"""
