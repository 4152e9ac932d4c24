"""Writes `python.md` from the signatures and docstrings of the public names: `make docs`."""

import inspect
import re
from pathlib import Path

import rollbook as rb

PAGE = Path(__file__).parent / "reference" / "python.md"
HEADING = """# Python reference

Every public name, as `import rollbook as rb` gives it. This page is generated from the docstrings by `make docs`.
"""
IMPORTS = ("from_dataframe", "from_episodes")


class Shown(str):
    """A default as the source has it."""

    def __repr__(self):
        return str(self)


def keywords(value):
    return {p.name: p.default for p in inspect.signature(value).parameters.values() if p.kind == p.KEYWORD_ONLY}


def signature(name, value):
    """Without annotations, which an editor shows better, and which each Python spells in its own way."""
    parameters = []
    for parameter in inspect.signature(value).parameters.values():
        default = parameter.default
        if callable(default) and default is not parameter.empty:
            default = Shown(default.__name__)
        if parameter.name not in ("self", "unknown") and not parameter.name.startswith("_"):
            parameters.append(str(parameter.replace(annotation=parameter.empty, default=default)))
    if keywords(value) and not any(text.startswith("*") and text[1] != "*" for text in parameters):
        parameters.insert([text.partition("=")[0] for text in parameters].index(next(iter(keywords(value)))), "*")
    line = f"{name}({', '.join(parameters)})"
    return line if len(line) <= 100 else f"{name}(\n" + "".join(f"    {text},\n" for text in parameters) + ")"


def prose(value):
    """The docstring, with the entries under `Args:` and the like as a list."""
    text = inspect.cleandoc(value.__doc__ or "")
    text = re.sub(r"(?m)^(Args|Attributes):\n", "", text)
    text = re.sub(r"(?m)^(Raises|Returns):$", r"\1:\n", text)
    text = re.sub(r"(?m)^    (\w[\w, ]*): ", r"- `\1`: ", text)
    return re.sub(r"(?m)^ {4,}", "  ", text)


def members(kind):
    """Each one's signature, and the first paragraph of its docstring."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("rollbook")]
    for name in dict.fromkeys(name for base in own for name in vars(base) if not name.startswith("_")):
        member = inspect.getattr_static(kind, name)
        is_method = inspect.isfunction(getattr(kind, name))
        if is_method or isinstance(member, property) or hasattr(member, "attrname"):
            shown = " ".join(signature(name, getattr(kind, name)).split()) if is_method else name
            yield f"`{shown}`", " ".join((getattr(kind, name).__doc__ or "").partition("\n\n")[0].split())


def section(name, value, described):
    """`described` has the class under which each member was first shown, so that none is described twice."""
    yield f"### {name}"
    is_plain_class = inspect.isclass(value) and (issubclass(value, BaseException) or hasattr(value, "__members__"))
    is_like_import = name in IMPORTS and keywords(value) == keywords(rb.import_logs)
    if is_like_import:
        yield f"```text\n{name}({next(iter(inspect.signature(value).parameters))}, **keywords)\n```"
    elif callable(value) and not is_plain_class:
        yield f"```text\n{signature(name, value)}\n```"
    yield prose(value)
    if is_like_import:
        yield "The keywords are those of [`import_logs`](#import_logs)."
    if inspect.isclass(value) and not is_plain_class:
        found = dict(members(value))
        owners = {shown: described.setdefault((shown, summary), name) for shown, summary in found.items() if summary}
        yield "\n".join(f"- {shown}: {found[shown]}" for shown, owner in owners.items() if owner == name)
        for owner in dict.fromkeys(owner for owner in owners.values() if owner != name):
            shared = " and ".join(re.sub(r"\(.*\)", "", shown) for shown in owners if owners[shown] == owner)
            yield f"It has {shared}, as [`{owner}`](#{owner.lower()}) does."
        if others := [shown for shown, summary in found.items() if not summary]:
            yield f"It has {', '.join(others)}."


def page():
    parts, described = [HEADING.strip()], {}
    for module in (rb, rb.connectors, rb.testing):
        parts.append(f"## {module.__name__}")
        values = {name: getattr(module, name) for name in module.__all__}
        for name in sorted(values, key=lambda name: (name[0].isupper(), name)):
            if not inspect.ismodule(values[name]):
                parts += filter(None, section(name, values[name], described))
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
