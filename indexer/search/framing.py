"""Takes the framing, such as "what did we say about", off a question about a past chat.

The framing is in no chat that is sought, but it resembles what a user has said in many others. Only English
is handled, and a query in another language is left as it is.
"""

import re

_SPEAKER = r"(?:we|you|i)(?:['’](?:ve|d))?(?: (?:had|have|were|was|ever|once|already))*"
_SPEAKING = (
    r"(?:ask|discuss|talk|chat|mention|suggest|recommend|explain)(?:t?ed|t?ing)?"
    r"|say|said|tell|told|speak|spoke|give|gave"
)
_FRAMING = re.compile(
    "|".join(
        rf"\b(?:{phrase})\b"
        for phrase in (
            rf"(?:(?:what|when|where) )?(?:(?:did|have) )?{_SPEAKER} (?:{_SPEAKING})"
            r"(?: (?:me|you))?(?: about)?",
            r"(?:the|that|our|my|a|which) (?:chat|conversation|discussion)(?: (?:about|on|where|in which))?",
            r"(?:(?:can|could) you |please )?(?:remind me|find (?:it|me))(?: (?:of|about))?",
            r"do you (?:remember|recall)",
            r"(?:that|last) time|the other day|a while (?:ago|back)",
        )
    ),
    re.IGNORECASE,
)


def subject_of(query: str) -> str:
    subject = " ".join(_FRAMING.sub(" ", query).split())
    return subject if any(map(str.isalnum, subject)) else query
