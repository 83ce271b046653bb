"""Finds a tool call's content under keys that no convention names. Prompts and history are never treated as content."""

from collections.abc import Iterable
from enum import Enum, auto
from functools import lru_cache

from sandbox_escape.regex import Regex, RegexSet
from sandbox_escape.sources.spans.attributes import Attributes, get_attribute_text
from sandbox_escape.sources.spans.conventions import Convention

_MAX_KEY_LENGTH = 100


class _KeyCategory(Enum):
    MODEL = auto()  # The span is a model's or an agent's.
    OTHER = auto()
    TOOL = auto()
    CALL_ID = auto()
    KIND = auto()
    ARGUMENTS = auto()
    RESULT = auto()


_SEGMENT_START = r"(?:\A|[._:/-])"
_TOOL_PREFIX = rf"{_SEGMENT_START}(?:function_?)?tool(?:[._]?(?:call|use|definition))?[._:]?"
_CONTENT_KEY_START = rf"(?:{_SEGMENT_START}|tool|span)"
_CONTENT_KEY_END = r"(?:[._](?:value|json))?\z"
# The first matching pattern applies.
_CATEGORY_BY_KEY_PATTERN = {
    r"\Allm\.(?:model_name|input_messages|prompts|token_)|\Agen_ai\.(?:usage\.|prompt\.\d|system_)": _KeyCategory.MODEL,
    r"\A(?:gen_ai\.request\.)?model\z": _KeyCategory.MODEL,
    r"prompt|message|user\.|history|instruction|description|schema|tools|calls|choice|\.\d+\.|token"
    r"|\Atool\.parameters\z|\A(?:http|url|db|process|code|exception)\.": _KeyCategory.OTHER,
    rf"{_TOOL_PREFIX}name\z|{_SEGMENT_START}tool\z": _KeyCategory.TOOL,
    rf"{_TOOL_PREFIX}id\z|{_SEGMENT_START}call[._]?id\z": _KeyCategory.CALL_ID,
    r"(?:kind|type|operation(?:\.name)?)\z": _KeyCategory.KIND,
    rf"{_CONTENT_KEY_START}(?:arguments|args|kwargs|inputs?|parameters|params|command|cmd){_CONTENT_KEY_END}"
    rf"|tool.*{_SEGMENT_START}(?:code|query|request)\z": _KeyCategory.ARGUMENTS,
    rf"{_CONTENT_KEY_START}(?:result|outputs?|response|return_value|stdout|stderr)"
    rf"{_CONTENT_KEY_END}": _KeyCategory.RESULT,
}
_CATEGORIES = list(_CATEGORY_BY_KEY_PATTERN.values())
_KEY_SET = RegexSet([f"(?i){pattern}" for pattern in _CATEGORY_BY_KEY_PATTERN])
_TOOL_KIND = Regex(r'(?i)\A"?(?:execute[_.]|function_?)?tool(?:[_. ]?(?:call|use|execution))?"?\z')
_OTHER_KIND = Regex(r'(?i)\A"?(?:llm|chat|generation|agent|chain|workflow|invoke_agent|embedding|retriever|model)')
_TOOL_SPAN_NAME = Regex(
    r"(?i)\A(?:(?:execute|call|run|invoke)[_.]tool|tools?[_./]?(?:call|use|execut))|[._]tool(?:_call)?\z|\Atool[.: ]"
)


def infer_convention(span_name: bytes, attributes: Attributes, *, is_known_call: bool = False) -> Convention | None:
    """Returns a convention for this one span, if it looks like a tool call and has likely content."""
    keys_by_category: dict[_KeyCategory, list[str]] = {category: [] for category in _KeyCategory}
    for key in attributes:
        category = _classify_key(key) if len(key) <= _MAX_KEY_LENGTH else _KeyCategory.OTHER
        keys_by_category[category].append(key)
    argument_keys = tuple(sorted(keys_by_category[_KeyCategory.ARGUMENTS]))
    result_keys = tuple(sorted(keys_by_category[_KeyCategory.RESULT]))
    if not (argument_keys or result_keys):
        return None
    kinds = [get_attribute_text(attributes, key)[:40] for key in keys_by_category[_KeyCategory.KIND]]
    if not (is_known_call or any(map(_TOOL_KIND.is_found_in, kinds))):
        if keys_by_category[_KeyCategory.MODEL] or any(map(_OTHER_KIND.is_found_in, kinds)):
            return None
        if not (keys_by_category[_KeyCategory.TOOL] or _TOOL_SPAN_NAME.is_found_in(span_name[:200])):
            return None
    tool_keys = tuple(sorted(keys_by_category[_KeyCategory.TOOL])[:1])
    call_id_keys = tuple(sorted(keys_by_category[_KeyCategory.CALL_ID])[:1])
    return Convention("a guess", tool=tool_keys, call_id=call_id_keys, arguments=argument_keys, result=result_keys)


def has_tool_kind(attributes: Attributes, kind_keys: Iterable[str]) -> bool:
    kinds = (attributes[key] for key in kind_keys if key in attributes)
    return any(b"tool" in kind.lower() and _TOOL_KIND.is_found_in(kind[2:]) for kind in kinds if len(kind) < 40)


@lru_cache(maxsize=4096)
def _classify_key(key: str) -> _KeyCategory:
    matching_indexes = _KEY_SET.find_matching_indexes(key.encode(errors="replace"))
    return _CATEGORIES[min(matching_indexes)] if matching_indexes else _KeyCategory.OTHER
