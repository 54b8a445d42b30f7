"""Text that a terminal or a spreadsheet would act on, and not just show."""

import re

UNPRINTABLE = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# It is written after an apostrophe. One that has its own gets another, so that it can be read back.
FORMULA = re.compile(r"'*\s*[=+@-]")
