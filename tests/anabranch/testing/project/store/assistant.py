"""A plugin that names none of its tools and hooks: importing their module defines them."""

import store.rules  # noqa: F401
