"""mkdocs's hooks. The site mirrors the repository, so that a link works in both."""

import posixpath
import re
import sys
from pathlib import Path

import griffe
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parents[2]
sys.path.insert(0, str(ROOT))

from scripts.manual import reference  # noqa: E402

LINK = re.compile(r"(?<=\]\()(?![a-z]+:)[^)#\s]+")
# A fenced block, a heading or a link, which stay as they are, or else a name of ours.
NAME = re.compile(r"(?s:^```.*?^```)|^#.*|\[[^]\n]*\]|`(ngp(?:\.\w+)+)`", re.M)


def on_config(config: MkDocsConfig) -> None:
    (section,) = (entry for entry in config.nav if "API reference" in entry)
    section["API reference"] = [{name: f"api/{name}.md"} for name in reference.pages()]


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """The README, all that links lead to from there, and the API reference."""
    site = Files([file for file in files if file.src_dir != config.docs_dir])  # the theme's
    for name, text in reference.pages().items():
        site.append(File.generated(config, f"api/{name}.md", content=text))
    waiting, seen = ["README.md"], set()
    while waiting:
        path = waiting.pop()
        if path in seen or not (ROOT / path).is_file():
            continue
        seen.add(path)
        if _is_source(path):
            listing = f"# {path}\n\n````{Path(path).suffix[1:]}\n{_read(path)}````"
            unlisted = InclusionLevel.NOT_IN_NAV
            site.append(File.generated(config, f"{path}.md", content=listing, inclusion=unlisted))
            continue
        site.append(File(path, str(ROOT), config.site_dir, config.use_directory_urls))
        if path.endswith(".md"):
            folder = posixpath.dirname(path)
            links = LINK.findall(_read(path))
            waiting += [posixpath.normpath(posixpath.join(folder, link)) for link in links]
    return site


def on_page_markdown(markdown: str, page: Page, **_: object) -> str:
    """Lead links to source files to their listings, and public names to the reference."""
    if page.file.inclusion is InclusionLevel.NOT_IN_NAV:  # a listing
        return markdown
    values, to_root = dict(reference.exported()), "../" * page.file.src_uri.count("/")

    def linked(found: re.Match[str]) -> str:
        if found[1] not in values:
            return found[0]
        return f"[{found[0]}]({to_root}api/{reference.address(values[found[1]])})"

    return NAME.sub(linked, LINK.sub(lambda link: link[0] + ".md" * _is_source(link[0]), markdown))


class WithoutInternals(griffe.Extension):
    """Takes a docstring's paragraph "Internal:" out, with the attributes that it names."""

    def on_class_instance(self, *, cls: griffe.Class, **_: object) -> None:
        if cls.docstring:
            text, _found, internal = cls.docstring.value.partition("Internal:")
            head, title, entries = text.partition("Attributes:")
            for name in re.findall(r"`(\w+)`", internal):
                entries = re.sub(rf"(?m)^    {name}:.*\n(?:        .*\n)*", "", entries)
            # Griffe would take what follows a plain space in "a, b: ..." for a type.
            entries = re.sub(r"(?m)^    \w+(, \w+)+:", _unbreakable, entries)
            cls.docstring.value = (head + title * bool(entries.strip()) + entries).rstrip()


def _unbreakable(names: re.Match[str]) -> str:
    return names[0].replace(", ", ",\N{NO-BREAK SPACE}")


def _is_source(path: str) -> bool:
    return not path.endswith((".md", ".jpg", ".png", ".webp"))


def _read(path: str) -> str:
    return (ROOT / path).read_text(encoding="utf-8")
