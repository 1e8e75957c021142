"""follow_tour.py FOLDER: writes there the files that the examples of docs/tour.md add or change."""

import re
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent.parent
EXAMPLE = re.compile(r"<!-- (new|in) (\S+)(?: before (.*?))? -->\n```cpp\n(.*?)```", re.DOTALL)


def main() -> None:
    files: dict[str, str] = {}
    for kind, name, anchor, code in EXAMPLE.findall((ROOT / "docs/tour.md").read_text()):
        if kind == "new":
            files[name] = code
            continue
        text = files.get(name) or (ROOT / name).read_text()
        line = text.rfind("\n", 0, text.index(anchor)) + 1
        files[name] = text[:line] + code + text[line:]
    for name, text in files.items():
        path = Path(sys.argv[1], name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


if __name__ == "__main__":
    main()
