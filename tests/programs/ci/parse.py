# Reads an XML or Markdown file with a real parser, and prints its elements as JSON.
import json
import sys
from pathlib import Path
from xml.etree import ElementTree

from markdown_it import MarkdownIt


def flatten(tokens):
    for token in tokens:
        if token.children:
            yield from flatten(token.children)
        else:
            yield {"tag": token.type, "text": token.content}


path = Path(sys.argv[1])
if path.suffix == ".md":
    elements = flatten(MarkdownIt().enable(["table", "strikethrough"]).parse(path.read_text("utf-8")))
else:
    nodes = ElementTree.parse(path).iter()
    elements = ({**node.attrib, "tag": node.tag.split("}")[-1], "text": node.text or ""} for node in nodes)
json.dump(list(elements), sys.stdout)
