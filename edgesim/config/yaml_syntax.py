"""A YAML reader with limits on nesting depth and alias expansion."""

import re
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.composer import Composer
from ruamel.yaml.constructor import ConstructorError, SafeConstructor
from ruamel.yaml.error import MarkedYAMLError
from ruamel.yaml.events import AliasEvent
from ruamel.yaml.nodes import MappingNode, ScalarNode

from edgesim.common.errors import ErrorCode, InputError, quote_value

MAX_VALUES = 100_000
MAX_DEPTH = 100
SIZE_MESSAGE = f"the document exceeds the limit of {MAX_VALUES:,} values, with aliases expanded."
DEPTH_MESSAGE = f"the document exceeds the limit of {MAX_DEPTH} levels of nesting."

_CHARACTERS_PER_VALUE = 100  # A long string counts as several values, as its aliases cost more.
_STRING_LIKE_INTEGER = re.compile(r"0\d+|.{100,}")
# Text that is copied from a web page may have no-break spaces where YAML requires spaces.
_STRUCTURAL_SPACES = re.compile("(?:^|(?<=[:,-]))[ \N{NO-BREAK SPACE}]+", re.MULTILINE)
# ruamel.yaml's errors have no codes, so a hint is selected by a pattern in their text.
_HINTS = {
    r"alias|character '[%@]'|alphabetic": "Put quotes around a value that starts with *, % or @.",
    r"escape": "Put a path that has backslashes in single quotes.",
    r"character '`'": "Remove the backticks.",
    r"^found duplicate|^but found another": "Give each key once, in one document.",
}
_DEFAULT_HINT = (
    "Indent with spaces, put a space after each colon, close each bracket and quote, "
    "and start comments with #."
)


class _LimitedComposer(Composer):
    """Enforces the limits while composing, because merge keys expand before `load` returns."""

    def __init__(self, loader: Any = None) -> None:
        super().__init__(loader)
        self._value_count, self._node_sizes = 0, dict[int, int]()

    def compose_node(self, parent: Any, index: Any) -> Any:
        initial_count, is_alias = self._value_count, self.parser.check_event(AliasEvent)
        if self.depth >= MAX_DEPTH:
            raise InputError(DEPTH_MESSAGE, ErrorCode.LIMIT_EXCEEDED)
        node = super().compose_node(parent, index)
        if is_alias:
            if id(node) not in self._node_sizes:  # The alias is recursive.
                raise InputError(DEPTH_MESSAGE, ErrorCode.LIMIT_EXCEEDED)
            self._value_count += self._node_sizes[id(node)]
        else:
            is_key = isinstance(parent, MappingNode) and index is None
            character_count = len(node.value) if isinstance(node, ScalarNode) else 0
            self._value_count += (not is_key) + character_count // _CHARACTERS_PER_VALUE
            self._node_sizes[id(node)] = self._value_count - initial_count
        if self._value_count > MAX_VALUES:
            raise InputError(SIZE_MESSAGE, ErrorCode.LIMIT_EXCEEDED)
        return node


class _ScenarioConstructor(SafeConstructor):
    def construct_object(self, node: Any, deep: bool = False) -> Any:
        if not isinstance(node, ScalarNode):
            return super().construct_object(node, deep)
        if node.tag == "tag:yaml.org,2002:int" and _STRING_LIKE_INTEGER.fullmatch(node.value):
            return node.value  # As in a table, the id 007 is not 7.
        try:
            value = super().construct_object(node, deep)
            # JSON escapes a character such as an emoji as a surrogate pair.
            is_text = isinstance(value, str)
            return value.encode("utf-16", "surrogatepass").decode("utf-16") if is_text else value
        except ValueError, LookupError:
            problem = f"{quote_value(node.value)} is not a valid {str(node.tag).rpartition(':')[2]}"
            raise ConstructorError(problem=problem, problem_mark=node.start_mark) from None


def create_yaml_reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Composer, yaml.Constructor = _LimitedComposer, _ScenarioConstructor
    yaml.composer.warn_double_anchors = False
    return yaml


def replace_nonbreaking_spaces(text: str) -> str:
    return _STRUCTURAL_SPACES.sub(lambda spaces: " " * len(spaces[0]), text)


def get_syntax_hint(error: MarkedYAMLError) -> str:
    if isinstance(error, ConstructorError) and not error.context:
        return "Correct it, or put it in quotes."
    hints = (hint for pattern, hint in _HINTS.items() if re.search(pattern, str(error.problem)))
    return next(hints, _DEFAULT_HINT)
