"""Reads WebVTT and SubRip subtitles as a transcript: a line for each cue, with its time and its speaker."""

import html
import re

_CUE = re.compile(r"^ *([\d:]+)[.,]\d+ +--> .*\n((?:.*\S.*(?:\n|\Z))*)", re.MULTILINE)
_SPEAKER = re.compile(r"<v(?:\.[^\s<>]+)?\s+([^<>]+)>")
_TAG = re.compile(r"</?(?:[a-zA-Z]|\d+:)[^<>]*>")


def read_subtitles(text: str) -> str:
    lines = []
    for start, cue in _CUE.findall(re.sub(r"\r\n?", "\n", text)):
        spoken = html.unescape(_TAG.sub("", _SPEAKER.sub(r"\1: ", cue)))
        lines.append(f"[{start}] {' '.join(spoken.split())}")
    return "\n".join(lines)
