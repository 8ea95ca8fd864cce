from tests.gateway.notes.fixtures import embeddings, embeddings_server, new_notes_stack, shared_stack  # noqa: F401
