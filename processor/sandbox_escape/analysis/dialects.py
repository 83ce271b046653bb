"""The token patterns of sh, PowerShell and cmd."""

# RE2 costs three times as much for each token, and no pattern here can read a byte more than twice.
import re  # noqa: TID251
from typing import NamedTuple

from sandbox_escape.model.action import Language

# The capture groups of `Dialect.token`. COMPLEX is empty: it marks a word that `Dialect.word_piece` has to lex.
PLAIN, SINGLE_QUOTED, DOUBLE_QUOTED, OPERATOR, REDIRECT, COMMENT, COMPLEX = range(1, 8)
# The capture groups of the other patterns.
TEXT, ESCAPED, VARIABLE, OPENER, STRING = range(1, 6)

_DESCRIPTOR = r"(?:\d{1,4}|\{\w{1,40}\})?"


class Dialect(NamedTuple):
    token: re.Pattern[bytes]
    word_piece: re.Pattern[bytes]  # One piece of a word.
    quoted_piece: re.Pattern[bytes]  # The same between double quotes.
    operand_piece: re.Pattern[bytes]  # The same inside `${…}`.


def _compile_dialect(escape: str, variable: str, opener: str, string: str, special: str, blocks: str = "") -> Dialect:
    """`special` are the characters that end plain text, and `blocks` the braces, if they are operators."""
    word_end = rf"(?=[\s;&|){blocks}]|\Z)"
    not_plain = rf"""\s;&|()<>"{escape}{special}{blocks}"""
    braces, all_streams = ("(?!)", "[&*]") if blocks else (r"\{\}?", "&")
    single_quoted = r"'([^']*)'" if "'" in special else "(?!)()"
    redirect = rf"{_DESCRIPTOR}(?:[<>]&(?:\d+-?|-)|<<[<-]?|>>?[&|]?(?!\()|<[>&]?(?!\())|{all_streams}>>?(?!\()"
    token = (
        rf"[ \t\r]*(?:{escape}\r?\n[ \t]*)*(?:(?!#)([^{{{not_plain}]+|{braces}){word_end}|{single_quoted}{word_end}"
        rf"""|"([^"{escape}$`%]*)"{word_end}|(&&|\|[|&]?|&(?!>)|;;&?|;&(?!>)|[;\n(){blocks}])"""
        rf"|({redirect})|(#[^\n]*)|())"
    )
    expansions = rf"|({escape}(?:\r\n|.)?)|({variable})|({opener})"
    piece = rf"([^{not_plain}]+){expansions}|({string})|[$%@]"
    quoted_piece = rf"""([^"{escape}$`%]+){expansions}|."""
    operand_piece = rf"""([^"'{escape}$`}}]+){expansions}|({string})|."""
    return Dialect(
        *(re.compile(pattern.encode(), re.DOTALL) for pattern in (token, piece, quoted_piece, operand_piece))
    )


DIALECTS = {
    Language.SHELL: _compile_dialect(
        escape=r"\\",
        variable=r"\$\{\w+\}|\$[A-Za-z_]\w*|\$[\d@*$]",
        opener=r"\$[({\[]|`|[<>]\(",
        string=r"""'[^']*'?|\$'|\$?"|\(""",
        special="'`$",
    ),
    Language.POWERSHELL: _compile_dialect(
        escape="`",
        variable=r"\$\{[^{}$]*\}|\$(?i:env:)?\w+",
        opener=r"\$\(",
        string=r"""'[^']*'?|@["']\r?\n|"|@?\(""",
        special="'$@",
        blocks="{}",
    ),
    Language.CMD: _compile_dialect(escape=r"\^", variable=r"%\w+%", opener="(?!)", string='"', special="%"),
}

ANSI_STRING_BODY = re.compile(rb"[^'\\]*(?:\\.[^'\\]*)*", re.DOTALL)
BACKTICK_BODY = re.compile(rb"[^`\\]*(?:\\.[^`\\]*)*", re.DOTALL)
# The escapes that bash removes from the body of backticks, outside and inside double quotes.
BACKTICK_ESCAPES = (re.compile(rb"\\([`$\\])"), re.compile(rb'\\([`$\\"])'))
QUOTING = re.compile(rb"""'([^']*)'|"([^"]*)"|\\(.)""", re.DOTALL)
PARAMETER_HEAD = re.compile(rb"([\w@*]*)(:?[-=])?")
ARITHMETIC_PIECE = re.compile(rb"""[^()\[\]'"`\\$]+|\$\(|'[^']*'?|\\.?|.""", re.DOTALL)
# No arithmetic expression begins like this, and dash reads `((` as two subshells.
COMMAND_START = re.compile(rb"""\s*[A-Za-z][\w-]* +(?:-+[a-zA-Z]|[\w~"']|/\w)""")
# A reserved word that a bracket or a redirection follows without a space.
ADJOINING_KEYWORD = re.compile(rb"(?:if|then|el(?:se|if)|fi|for|while|until|do(?:ne)?|esac|time|[{}!]|\]\])(?=[(<>])")
FUNCTION_BODY_OPENER = re.compile(
    rb"(?:[ \t]*\([ \t]*\))?(?:\s|#[^\n]*\n)*+(\(|(?:\{|\[\[|if|for|while|until|case|select)(?=[\s(]))"
)
LOOP_BRACE = re.compile(rb"\s*+;?\s*+\{\s")
