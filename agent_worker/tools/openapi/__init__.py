"""Tools that call the operations of an OpenAPI document."""
