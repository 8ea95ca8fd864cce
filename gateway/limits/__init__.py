"""Sets the limits of users and organisations, and shows what is left of them."""
