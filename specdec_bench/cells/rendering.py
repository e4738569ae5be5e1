"""Render a cell's values with the names that it may use: axes, `vars` and `env`."""

import os
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from jinja2 import StrictUndefined

from specdec_bench.cells.nodes import UNREADABLE, Node, is_unreadable
from specdec_bench.cells.templates import TemplateFault, compile_template, is_template
from specdec_bench.errors import Mistake, suggest
from specdec_bench.secrets import Vault

_MAX_CHAIN = 50


class _Environment:
    """This is `env` in a template, where secret variables appear as markers."""

    def __init__(self, vault: Vault) -> None:
        self._vault = vault

    def __contains__(self, name: str) -> bool:
        return name in os.environ

    def __getitem__(self, name: str) -> Any:
        hint = f"the environment variable {name} is not set (export it, or add | default(…))"
        return self.get(name, StrictUndefined(hint=hint))

    def get(self, name: str, default: Any = None) -> Any:
        return self._vault.read_variable(name) if name in os.environ else default


class Renderer:
    """A renderer serves one cell. A value that fails is reported once and becomes UNREADABLE."""

    def __init__(self, variables: Mapping[str, Node], vault: Vault, mistakes: list[Mistake]) -> None:
        self._variables = variables
        self._vault = vault
        self._mistakes = mistakes
        self._env = _Environment(vault)
        self._names: dict[int, tuple[Node, frozenset[str]]] = {}
        self._rendered: dict[tuple[int, str], Any] = {}
        self._failed: set[int] = set()
        self._open: list[str] = []

    def names_in(self, node: Node) -> frozenset[str]:
        """Return every name that `node` uses, directly or through `vars`."""
        # The node is kept beside its names so that its id cannot be reused.
        if id(node) not in self._names:
            found: set[str] = set()
            waiting = [node]
            while waiting:
                value = waiting.pop().value
                if isinstance(value, dict | list):
                    waiting += value.values() if isinstance(value, dict) else value
                elif is_template(value):
                    with suppress(TemplateFault):  # Rendering reports it.
                        new = compile_template(str(value)).names - found
                        found |= new
                        waiting += [self._variables[name] for name in new if name in self._variables]
            self._names[id(node)] = node, frozenset(found)
        return self._names[id(node)][1]

    def render(self, node: Node, axes: Mapping[str, Any]) -> Any:
        """Points that agree on the axes that it uses share the value, so it must not be changed."""
        if not isinstance(node.value, dict | list) and not is_template(node.value):
            return node.value
        key = (id(node), repr([(name, axes[name]) for name in self.names_in(node) if name in axes]))
        if key not in self._rendered:
            if isinstance(node.value, dict):
                value: Any = {name: self.render(child, axes) for name, child in node.value.items()}
            elif isinstance(node.value, list):
                value = [self.render(child, axes) for child in node.value]
            else:
                value = self._evaluate(node, axes)
            self._rendered[key] = value
        return self._rendered[key]

    def _evaluate(self, node: Node, axes: Mapping[str, Any]) -> Any:
        if id(node) in self._failed:
            return UNREADABLE
        try:
            template = compile_template(str(node.value))
            values = {name: self._look_up(name, axes) for name in template.names}
            return UNREADABLE if any(map(is_unreadable, values.values())) else template.render(values)
        except TemplateFault as fault:
            self._failed.add(id(node))
            self._mistakes.append(Mistake(node.place, f"cannot render this value: {fault}. {fault.remedy}"))
            return UNREADABLE

    def _look_up(self, name: str, axes: Mapping[str, Any]) -> Any:
        if name in axes:
            return axes[name]
        if name == "env" and name not in self._variables:
            return self._env
        if name not in self._variables:
            fault: Any = partial(TemplateFault, remedy=suggest(name, [*axes, *self._variables, "env"]))
            return StrictUndefined(name=name, exc=fault)
        if name in self._open or len(self._open) > _MAX_CHAIN:
            chain = " → ".join([*self._open[-5:], name])
            raise TemplateFault(f"vars refer to each other in a circle, or over {_MAX_CHAIN} deep ({chain})")
        self._open.append(name)
        try:
            return self._vault.hide(self.render(self._variables[name], axes), name)
        finally:
            self._open.pop()
