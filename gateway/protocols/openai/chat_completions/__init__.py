"""OpenAI's Chat Completions API, at `POST /v1/chat/completions`.

It cannot ask for approval, so a call that needs one is not run, and the model is told why.
"""
