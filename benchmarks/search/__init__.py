"""How fast and how well notes are searched, with the default settings and through the HTTP API.

    .venv/bin/python -m benchmarks.search                      # speed, in about four minutes
    .venv/bin/python -m benchmarks.search --xquad DIR --faq DIR  # quality instead

`--xquad` is a folder with xquad.en.json and xquad.zh.json of github.com/google-deepmind/xquad. `--faq` is
/usr/share/doc/debian/FAQ, from Debian's packages debian-faq, debian-faq-de, -ru and -zh-cn.
"""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path

from benchmarks.search import quality, speed


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--xquad", type=Path, metavar="DIR")
    parser.add_argument("--faq", type=Path, metavar="DIR")
    parser.add_argument("--model", help="another local embedding model, for quality")
    parser.add_argument("--chunks", type=int, default=100_000, help="the size of the large index")
    options = parser.parse_args(arguments)
    if options.xquad or options.faq:
        asyncio.run(quality.measure(options.xquad, options.faq, options.model))
    else:
        asyncio.run(speed.measure(options.chunks))
