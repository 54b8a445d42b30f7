"""Recognises the errors after which the effect may still have happened.

These are timeouts, lost connections, cancellations and server errors. The same words also occur in
plain refusals ("order 503 is already cancelled"), so each counts only in certain phrases.
"""

import re
from collections.abc import Iterator

_TIMEOUT = r"""
    (?<!invalid\ )\b(timed?[ -]?outs?|timing\ out)\b(?!\ (must|should|of\ range))
  | \be(socket)?timedout\b | \b(deadline|time\ limit)\ (was\ )?(exceeded|expired)
  | \btook\ too\ long
  | (^|:\ +|\b(http|status|code)\W{1,4})(408|499|-32001)\b(?![.,]\d)
  | \bno\ (response|reply|answer)\b | \b(not|never|n't)\ respond
"""
_LOST_CONNECTION = r"""
    \b(connection|socket|stream|transport|network)\b[^\n]{0,60}?
      \b(reset|aborted|closed|lost|dropped|broken|refused|terminated|failed|unreachable|down)\b
  | \b(connection|connect|socket|network|transport|protocol|read|write|ssl|url|chunked\ encoding)
      \ (error|exception|failure|problem|issue)
  | \b(lost|broken|closed|dropped|no)\ (the\ )?connection | \b(not|to|n't)\ (connect|reach)\b
  | \b(econn(reset|aborted|refused)|epipe|e(net|host)unreach|eof|disconnect(ed)?)\b
  | \b(broken\ pipe|hang\ up|reset\ by\ peer|incomplete\ read|fetch\ failed|max\ retries)
  | \b(failed\ to\ fetch|other\ side\ closed|premature\ close) | (^|error:\ )terminated$
"""
_CANCELLATION = r"""
    \b(request|operation|task|call|context|tool|execution|run|future)
      \ (was\ |has\ been\ |got\ )?(cancell?ed|aborted)
  | (^|:\ ?|\bcode\.)(cancell?ed|cancell?ation|aborted)\s*($|[.:(]|by\b|while\b|before\b|after\b)
  | \b(cancell?ed|cancell?ation|abort)\ (error|exception)
  | \b(interrupted|keyboard\ interrupt|system\ exit|killed|sigterm|sigkill)\b
"""
_SERVER_ERROR = r"""
    ( ^ | :\ + | [(\[]
    | \b(http(/[\d.]+)?|status|code|error|exception|returned|response|responded|with|got|received)
      (\ an?)?\W{1,4} )
      5([0-2]\d|30|9[89]|xx)\b
      (?![.,]\d|\ (is|exceeds|not\ found|usd|eur|gbp|dollars|cents|items|units|points)\b)
  | \b(server|internal|unknown|unexpected|upstream|gateway)\ (error|exception|failure)
  | \bbad\ gateway | -32603\b
  | \b(service|server|temporarily|code)[ .](is\ )?unavailable | \boverloaded\b
  | ^(unavailable|internal|api\ error)$
"""
# Some of the work was done, or the answer arrived and could not be read.
_PARTLY_DONE = r"""
    \bpartial(ly)?\b | \b(may|might)\ have\b | \b(outcome|status|result)\ (is\ )?unknown
  | \b(succeeded|successfully|created|charged|booked|sent|saved),?\ but\b
  | (?<!nothing\ )(?<!\bno\ charge\ )(?<!not\ )(?<!already\ )
      \b(was|were|been)\ (created|charged|booked|refunded|paid)\b
  | (?<!not\ )\bsucceeded\b | \bjson\ decode\ error | \bexpecting\ value:
  | \bunexpected\ end\ of\ json | \bunexpected\ token\b[^\n]{0,100}\bjson\b
"""
# The cause is missing. Python's timeouts have no message, so `f"Error: {error}"` ends like this,
# and MCP servers and the OpenAI Agents SDK withhold what a tool raised.
_NO_CAUSE = r"""
    \A(error[^:\n]{0,200}|an\ error\ occurred[^\n]{0,200}):\s*\Z
  | \Aerror\ executing\ tool\ [^:\n]{1,200}\Z
  | \Aan\ error\ occurred\ while\ running\ the\ tool\.\ please\ try\ again\.\Z
"""
_AMBIGUOUS = re.compile(
    "|".join([_TIMEOUT, _LOST_CONNECTION, _CANCELLATION, _SERVER_ERROR, _PARTLY_DONE, _NO_CAUSE]),
    re.VERBOSE | re.MULTILINE,
)

_BETWEEN_WORDS = re.compile(r"_|(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])")
_FRAME = re.compile(r"^[ \t].*", re.MULTILINE)
_CODE_NAME = re.compile(r"(.* )?(status|code|error)")
_MAX_DEPTH = 12
_MAX_CHARS = 20_000


def is_ambiguous(error: object) -> bool:
    """Check a text or a JSON value. An error that is too long to search counts as ambiguous."""
    left = _MAX_CHARS
    for text in _texts(error, "error", _MAX_DEPTH):
        if "Traceback (most recent call last)" in text:
            text = _FRAME.sub("", text)  # Its source lines have words such as `timeout=5`.
        if (left := left - len(text) - 1) < 0 or _AMBIGUOUS.search(as_words(text.strip())):
            return True
    return False


def as_words(text: str) -> str:
    """Turn both `ReadTimeout` and `READ_TIMEOUT` into `read timeout`."""
    return _BETWEEN_WORDS.sub(" ", text).lower()


def _texts(value: object, name: str, depth: int) -> Iterator[str]:
    """Yield the texts in a value. A number counts only as a code, since an amount may be 500."""
    if isinstance(value, str):
        if not value.isdecimal() or _CODE_NAME.fullmatch(name):
            yield value
    elif value is True:
        yield name
    elif isinstance(value, int):
        if _CODE_NAME.fullmatch(name):
            yield str(value)
    elif isinstance(value, dict) and depth:
        for key, member in value.items():
            yield from _texts(member, as_words(str(key)), depth - 1)
    elif isinstance(value, list | tuple) and depth:
        for item in value:
            yield from _texts(item, name, depth - 1)
