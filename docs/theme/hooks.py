"""Lets one Markdown source serve both the site and a reader of the repository."""

import re

_TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)
_CODE = re.compile(r"`[^`]+`")


def on_page_markdown(markdown, **_):
    """GitHub needs a bar in a table's code to be escaped, and MkDocs would show the backslash."""

    def unescaped(row):
        return _CODE.sub(lambda code: code[0].replace(r"\|", "|"), row[0])

    return _TABLE_ROW.sub(unescaped, markdown)
