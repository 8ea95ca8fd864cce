"""Lets an admin inspect and replay the turns that members, or their organisation, have opened to them."""
