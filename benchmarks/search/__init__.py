"""How fast and how well notes are searched, with the default settings and through the HTTP API.

    .venv/bin/python -m benchmarks.search                      # speed, in about four minutes
    .venv/bin/python -m benchmarks.search --manuals --xquad DIR --capretrieval DIR --faq DIR  # quality

`--manuals` needs Debian 12's packages wget and maint-guide-ru. `--xquad` is a folder with xquad.en.json and
xquad.zh.json of github.com/google-deepmind/xquad. `--capretrieval` is a folder with the data of
github.com/lxucs/CapRetrieval, as candidates.zh.jsonl, queries.zh.jsonl and the same two for `en`. `--faq` is
/usr/share/doc/debian/FAQ, from Debian's packages debian-faq, debian-faq-de, -ru and -zh-cn.
"""

import argparse
import asyncio
from collections.abc import Sequence
from pathlib import Path

from benchmarks.search import corpora, quality, speed


def main(arguments: Sequence[str] = ()) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--manuals", action="store_true")
    parser.add_argument("--xquad", type=Path, metavar="DIR")
    parser.add_argument("--capretrieval", type=Path, metavar="DIR")
    parser.add_argument("--faq", type=Path, metavar="DIR")
    parser.add_argument("--model", help="another local embedding model, for quality")
    parser.add_argument("--rerank", metavar="MODEL", help="a local reranker, for quality")
    parser.add_argument("--chunks", type=int, default=100_000, help="the size of the large index")
    options = parser.parse_args(arguments)
    chosen = [
        *([corpora.wget_manual(), corpora.maintainers_guide()] if options.manuals else []),
        *(corpora.xquad(options.xquad) if options.xquad else []),
        *(corpora.capretrieval(options.capretrieval) if options.capretrieval else []),
        *(corpora.debian_faq(options.faq) if options.faq else []),
    ]
    if chosen:
        models = {"embedding_model": options.model, "rerank_model": options.rerank}
        asyncio.run(quality.measure(chosen, {name: model for name, model in models.items() if model}))
    else:
        asyncio.run(speed.measure(options.chunks))
