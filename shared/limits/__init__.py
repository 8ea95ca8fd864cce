"""What a user or an organisation may use, and how much of it they have used."""
