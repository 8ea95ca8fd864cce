"""What `anabranch dev` does: it runs the whole stack on this machine, with some notes to start from."""
