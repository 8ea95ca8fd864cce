"""Writes `.env` from `.env.example`, with fresh secrets. It needs nothing but Python."""

import os
import re
import secrets
import sys
from pathlib import Path

EXAMPLE = Path(__file__).parent.parent / ".env.example"
OUR_SECRET = re.compile(r"^(\w+_PASSWORD|\w+_TOKEN|ANABRANCH_\w+_KEY)=$", re.MULTILINE)


def main() -> None:
    text = OUR_SECRET.sub(lambda line: line[0] + secrets.token_hex(24), EXAMPLE.read_text())
    os.umask(0o077)
    try:
        with Path(".env").open("x") as file:
            file.write(text)
    except FileExistsError:
        sys.exit(".env exists and is left as it is. Add to it the secrets that .env.example lists.")
    print("Wrote .env. Name your model in it, then run: docker compose up --build --wait")


if __name__ == "__main__":
    main()
