"""Generates bash scripts from a grammar. They are inert data: tests parse them, and never run one."""

import random
import re

# `«name»` expands to one of that rule's alternatives. The first alternative of each rule ends the recursion.
GRAMMAR = {
    "list": ["«simple»", "«command»", "«command»«separator»«list»", "«heredoc»\n«list»", "«simple» # a 'b\n«list»"],
    "separator": ["; ", "\n", " && ", " || ", " | ", " |& ", " & ", " &&\n", " |\n", ";", "\n\n"],
    "command": ["«simple»", "«simple»", "«compound»", "«compound»«redirect»", "«prefix»«compound»", "«function»"],
    "prefix": ["time ", "time -p ", "coproc job "],
    "simple": [
        "«program» «literal»",
        "«program» «word» «word»",
        "«program» «word»«redirect»",
        "x=«word» «program» «word»",
        "x=«word»",
        "x=(«word» if\n«word» done)",
        "{fd}>out «program» «word»",
        "«program» \\\n  «word» «keyword»",
    ],
    "compound": [
        "{ «list»; }",
        "( «list» )",
        "{\n«list»\n}",
        "if «list»; then «list»; fi",
        "if ! «simple»\nthen «list»\nelif («simple») then «list»; else «list»; fi",
        "if(«simple»)then(«simple»)fi",
        "while «list»; do «list»; done",
        "until { «simple»; } do «list»\ndone",
        "for x in «word» «keyword»; do «list»; done",
        "for x do «list»; done",
        "for x\nin «word»\ndo «list»; done",
        "for ((i = 1 << 2; i > 0; i--)); do «list»; done",
        "for x in a b; { «list»; }",
        "select x in «word»; do «list»; done",
        "case «word» in «clause» «clause» esac",
        "case «word» in\n«clause»\n«pattern») «list»\nesac",
        "(( «arithmetic» ))",
        "[[ «word» < «word» && ( -f «word» || «word» =~ ^(a|b)+$ ) ]]",
    ],
    "clause": ["«pattern») «list» ;;", "(«pattern») «list» ;&", "«pattern»|«pattern») ;;", "(esac|if)\n«list»\n;;&"],
    "pattern": ["a", "*.c", "'b )'", "done", "«word»"],
    "function": ["f() { «list»; }", "f ()\n«compound»", "function f { «list»; }", "function f() «compound»"],
    "heredoc": [
        "cat <<EOF\n«line»\nEOF",
        "cat <<\\EOF\n«line»\n$(rm a)\nEOF",
        "cat <<'E F' >out\n«line»\n`rm a`\nE F",
        'cat <<E"O"F | «program»\n«line»\nEOF',
        "cat <<-EOF\n\t«line»\n\t$(«program» «literal»)\n\tEOF",
        "cat <<A 3<<'B'\n«line»\nA\n«line»\nB",
        "cat <<EOF\n EOF\ncat <<B\nEOFS\nEOF",
        "cat <<EOF\nline \\\nEOF\n«line»\nEOF",
    ],
    "line": ["rm b", "it's", '"', "a ) b", "# c", "fi"],
    "redirect": [" >out", ">>out", " 2>&1", " 10>out", " <in", " &>out", " <<< «word»", " >| out", " 3<>out", " >&-"],
    "word": [
        "«literal»",
        "«literal»",
        "«literal»«literal»",
        "«variable»",
        '"a «variable» b"',
        "$(«simple»)",
        '"$( «list» )"',
        '"$(«heredoc»\n)"',
        "<( «list» )",
        "`«program» «literal»`",
        "`«program» \\`«program» a\\``",
        "$((«arithmetic»))",
        "$[1 << 2]",
        "$'a\\'b'",
    ],
    "literal": ["a", "-f", "/b/c.d", "'a b;c'", '"a | b"', "a\\ b", "a#b", '"a\\"b"', "'\"'", "\\;", "*", "~", '"<<"'],
    "variable": ["$x", "${x}", "$#", "$$", "${#x}", "${x:-a b}", '${x:-"}"}', "${x//<</;}", "${x:-$(«simple»)}"],
    "arithmetic": ["1 << 2", "x <<= 1", "(1 + 2) > 3", "16#ff", "x[1] < $(«simple»)"],
    "keyword": ["done", "fi", "esac", "{", "}", "do", "!", "time", "[["],
    "program": ["rm", "cat", "./run.sh", "'ls'", "git push"],
}
_MAX_DEPTH = 8


def generate_script(seed):
    generator = random.Random(seed)

    def expand_rule(name, depth):
        alternative = GRAMMAR[name][0] if depth > _MAX_DEPTH else generator.choice(GRAMMAR[name])
        return re.sub("«(\\w+)»", lambda match: expand_rule(match[1], depth + 1), alternative)

    return expand_rule("list", 0)
