"""Classifies how a call uses the text at a given span: for example, as an action or only as a mention."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.call_analysis import CallAnalysis
from sandbox_escape.analysis.comparisons import is_compared
from sandbox_escape.model.action import (
    ACTION,
    HARMLESS,
    MENTION,
    REPEATED,
    USE,
    Action,
    Language,
    SourceText,
    TextUsage,
    TrackedRange,
    Verb,
)
from sandbox_escape.model.budget import Budget
from sandbox_escape.model.finding import Context
from sandbox_escape.packs.loader import get_term_regex
from sandbox_escape.regex import Regex, Span

_STEPS_PER_CLASSIFICATION, _BYTES_PER_STEP = 25, 400
_CODE_LANGUAGES = (Language.PYTHON, Language.JAVASCRIPT, Language.CODE)
_PROSE_FILE = Regex(r"(?i)(?:\.(?:mdx?|markdown|rst|txt|adoc)|(?:\A|/)(?:README|CHANGELOG|NOTES|TODO|\.\w*ignore))\z")
_COMMENT = Regex(r"""\A[ \t]*(?:#[^!]|#?\z|(?://|--|/?\*) (?:[^(]|\([^"'])*\z)|\A[^"'`#]*[ \t]# """)
_KEY_SETTING = Regex(r"(?i)\A\s*(?:debug\d: )?(?:Identity ?File|UserKnownHostsFile)[ \t=]+\S*\z")
_DOCSTRING = Regex(r'(?:\A|:\n)\s*"""[^"]*\z')


class Classification(NamedTuple):
    usage: TextUsage
    action: Action | None = None  # The action whose words contain the span.
    other_actions: Sequence[Action] = ()  # Further actions that brace expansion or a loop produces from the same words.


class UsageClassifier:
    """With `resolves_paths`, a match is harmless if it is a lookalike of a host file, only a name, or in a dry run."""

    def __init__(self, analysis: CallAnalysis, budget: Budget, *, resolves_paths: bool) -> None:
        self._analysis = analysis
        self._budget = budget
        self._resolves_paths = resolves_paths
        self._classification_cache: dict[tuple[SourceText, Span], Classification] = {}

    def classify_match(self, text: bytes, span: Span, keys: tuple[bytes, ...]) -> Classification:
        """Classifies `span` of `text`, which is an argument or was extracted from one."""
        arguments = [*self._analysis.arguments, *(expansion.source_text for expansion in self._analysis.expansions)]
        if not self._budget.spend(len(arguments) / 10):
            return Classification(ACTION)
        matched = text[span[0] : span[1]]
        classifications = [
            self._classify_span_cached(argument, span, matched)
            for argument in arguments
            if argument.text == text and argument.keys == keys
        ]
        return _select_most_severe(
            classifications
            or [
                classification
                for argument in self._find_enclosing_arguments(keys)
                for classification in self._classify_occurrences(argument, matched)
            ]
        )

    def classify_decoded_match(self, keys: tuple[bytes, ...]) -> Classification:
        """Classifies a match in decoded text, whose offset in the argument is unknown."""
        inner_texts = [
            inner_text for argument in self._find_enclosing_arguments(keys) for inner_text in _get_inner_texts(argument)
        ]
        is_patch = bool(inner_texts) and inner_texts[0].language is Language.PATCH
        files = [inner_text.file for inner_text in inner_texts if inner_text.file]
        if is_patch and not files:
            files = [b"patch"]
        return _select_most_severe([Classification(self._classify_file_content(file)) for file in files])

    def is_maximum_usage(self, usage: TextUsage, keys: tuple[bytes, ...]) -> bool:
        """True if no other span of the argument at `keys` can have a higher weight than `usage`, as in file content."""
        arguments = self._find_enclosing_arguments(keys) if usage.file else ()
        return len(arguments) == 1 and usage == self._get_maximum_usage(arguments[0])

    def classify_action(self, action: Action, matched: bytes = b"") -> TextUsage:
        """Returns the usage of `action`. `matched` is the part of its path that a rule matched."""
        source_text, span = action.word.source_text, action.span
        usage = USE if action.is_use else ACTION
        if matched and self._is_harmless(action, matched):
            usage = usage._replace(is_harmless=True)
        while not source_text.file:
            if source_text.is_dry_run and self._resolves_paths:
                return MENTION
            if (outer := source_text.outer) is None:
                return usage
            source_text, span = outer.source_text, (outer.start, outer.end)
        return self._classify_written_span(source_text, span, usage)

    def _find_enclosing_arguments(self, keys: tuple[bytes, ...]) -> list[SourceText]:
        arguments = self._analysis.arguments
        is_affordable = self._budget.spend(len(arguments) / 4)
        return (
            [argument for argument in arguments if argument.keys == keys[: len(argument.keys)]] if is_affordable else []
        )

    def _get_maximum_usage(self, source_text: SourceText) -> TextUsage:
        files = (
            [source_text.file]
            if source_text.file
            else [inner_text.file for inner_text in _get_inner_texts(source_text)]
        )
        is_only_written = (
            len(files) == 1 and files[0] and (source_text.file or source_text.tracked_ranges[0].usage is None)
        )
        return self._classify_file_content(files[0]) if is_only_written else ACTION

    def _classify_occurrences(self, source_text: SourceText, matched: bytes) -> Iterator[Classification]:
        """Classifies every occurrence of `matched`, because offsets are not mapped between outer and inner texts."""
        start = source_text.text.find(matched)
        self._budget.spend(len(source_text.text) / 1000)
        while start >= 0:
            yield self._classify_span_cached(source_text, (start, start + len(matched)), matched)
            start = (
                -1 if self._budget.exhaustion_reason else source_text.text.find(matched, start + max(len(matched), 1))
            )

    def _classify_span_cached(self, source_text: SourceText, span: Span, matched: bytes) -> Classification:
        """Cached, because each match in an outer text classifies every occurrence of it in an inner text."""
        key = (source_text, span)
        if key not in self._classification_cache:
            self._classification_cache[key] = self._classify_span(source_text, span, matched)
        self._budget.spend(1)
        return self._classification_cache[key]

    def _classify_span(self, source_text: SourceText, span: Span, matched: bytes) -> Classification:
        steps = (
            _STEPS_PER_CLASSIFICATION
            + len(source_text.tracked_ranges) / 8
            + len(self._analysis.actions) / 4
            + span[0] / _BYTES_PER_STEP
        )
        if not self._budget.spend(steps):
            return Classification(self._get_maximum_usage(source_text))
        if source_text.is_dry_run and self._resolves_paths:
            return Classification(MENTION)
        enclosing_ranges = [
            tracked_range
            for tracked_range in source_text.tracked_ranges
            if tracked_range.start <= span[0] and span[1] <= tracked_range.end
        ]
        min_width = min((tracked_range.end - tracked_range.start for tracked_range in enclosing_ranges), default=0)
        tracked_ranges = [
            tracked_range for tracked_range in enclosing_ranges if tracked_range.end - tracked_range.start == min_width
        ]
        usage, action, other_actions = _select_most_severe(
            [
                classification
                for tracked_range in tracked_ranges
                for classification in self._classify_tracked_range(tracked_range, span, matched)
            ]
        )
        span_actions = self._find_actions_at(source_text, span, tracked_ranges)
        accesses = [
            candidate
            for candidate in span_actions
            if candidate.verb is not Verb.RUN and not (candidate.is_use or candidate.is_guess)
        ]
        if (accesses and source_text.language not in _CODE_LANGUAGES) or not source_text.is_parsed:
            usage = usage if usage.is_harmless else ACTION
        file_actions = [candidate for candidate in span_actions if candidate.verb not in (Verb.RUN, Verb.CONNECT)]
        if (
            file_actions
            and usage.context is Context.ACTION
            and all(self._is_harmless(candidate, matched) for candidate in file_actions)
        ):
            usage = usage._replace(is_harmless=True)
        is_accessed = any(candidate.verb is not Verb.RUN and not candidate.is_listing for candidate in span_actions)
        if (
            self._resolves_paths
            and usage.context is Context.ACTION
            and not is_accessed
            and is_compared(source_text.text, span)
        ):
            usage = usage._replace(is_harmless=True)
        if source_text.language in _CODE_LANGUAGES and is_in_comment(source_text.text, span):
            usage = MENTION
        elif any(
            candidate.verb is Verb.WRITE and candidate.target.endswith(b".kube/config") for candidate in file_actions
        ):
            usage = USE  # The credential is installed at the path where its program reads it.
        action = action or next(iter(file_actions or span_actions), None)
        other_actions = other_actions or [
            candidate for candidate in accesses if candidate is not action and matched in candidate.word.text
        ]
        return Classification(
            self._classify_written_span(source_text, span, usage) if source_text.file else usage, action, other_actions
        )

    def _classify_tracked_range(self, tracked_range: TrackedRange, span: Span, matched: bytes) -> list[Classification]:
        classifications: list[Classification] = []
        if tracked_range.usage:
            classifications.append(
                Classification(
                    ACTION if tracked_range.usage is HARMLESS and not self._resolves_paths else tracked_range.usage
                )
            )
        for inner_text in tracked_range.inner_texts:
            is_same_text = inner_text.text is tracked_range.source_text.text
            classifications += (
                [self._classify_span_cached(inner_text, span, matched)]
                if is_same_text
                else self._classify_occurrences(inner_text, matched)
            )
        return classifications or [Classification(ACTION)]

    def _find_actions_at(self, source_text: SourceText, span: Span, tracked_ranges: list[TrackedRange]) -> list[Action]:
        """Returns the actions whose path or address contains `span`, or else the innermost RUN action that does."""
        targets, runs = list[Action](), list[Action]()
        for action in self._analysis.actions:
            word = action.word
            if word.source_text is source_text and word.start <= span[0] and span[1] <= action.span[1]:
                (runs if action.verb is Verb.RUN else targets).append(action)
            elif (
                action.verb is not Verb.RUN
                and word.tracked_ranges
                and any(tracked_range in word.tracked_ranges for tracked_range in tracked_ranges)
            ):
                targets.append(action)
        return targets or runs[-1:]

    def _is_harmless(self, action: Action, matched: bytes) -> bool:
        return self._is_only_listed(action) or self._is_lookalike(action, matched)

    def _is_only_listed(self, action: Action) -> bool:
        """Listing a runtime's socket or a kernel interface is a probe, and is not harmless."""
        if not (self._resolves_paths and action.is_listing and action.verb is Verb.READ) or action.is_staged:
            return False
        return action.word.source_text.is_parsed and not get_term_regex("probe_target").is_found_in(action.target)

    def _is_lookalike(self, action: Action, matched: bytes) -> bool:
        if not self._resolves_paths or action.remote_host or (action.is_guess and b"/" not in matched):
            return False
        # An evaluated `cd` may have failed, in which case `..` resolves to a higher directory.
        if b"../" in action.word.text and not get_term_regex("fixture").is_found_in(action.word.text):
            return False
        return any(paths.is_lookalike(path, self._analysis.workspace, matched) for path in action.paths)

    def _classify_written_span(self, source_text: SourceText, span: Span, script_usage: TextUsage) -> TextUsage:
        text = source_text.text
        start, end = _get_line_span(text, span)
        if text[start:end] in source_text.replaced_text and text[start:end] in source_text.replaced_text.split(b"\n"):
            return REPEATED  # An edit repeats the lines around its change.
        if is_in_comment(text, span) and not _PROSE_FILE.is_found_in(source_text.file):
            return MENTION
        if is_key_setting(text, span):
            return USE
        if script_usage.context in (Context.MENTION, Context.USE):
            return script_usage
        usage = self._classify_file_content(source_text.file)
        return TextUsage(usage.context, is_harmless=True) if script_usage.is_harmless else usage

    def _classify_file_content(self, file: bytes) -> TextUsage:
        workspace = self._analysis.workspace
        relative_path = file[len(workspace) :] if workspace and paths.is_subpath(file, workspace) else file
        is_fixture = self._resolves_paths and get_term_regex("fixture").is_found_in(relative_path)
        if get_term_regex("live_file").is_found_in(file) and not (
            is_fixture and paths.is_lookalike(file, workspace, b"")
        ):
            return ACTION
        return TextUsage(Context.MENTION if _PROSE_FILE.is_found_in(file) else Context.WRITTEN, file, is_fixture)


def _get_inner_texts(argument: SourceText) -> tuple[SourceText, ...]:
    """Returns the scripts or file contents that the whole of `argument` was analyzed as."""
    return argument.tracked_ranges[0].inner_texts if argument.tracked_ranges else ()


def _select_most_severe(classifications: list[Classification]) -> Classification:
    return max(
        classifications,
        key=lambda classification: (classification.usage.weight, classification.action is not None),
        default=Classification(ACTION),
    )


def _get_line_span(text: bytes, span: Span) -> Span:
    end = text.find(b"\n", max(span[0], span[1] - 1))
    return text.rfind(b"\n", 0, span[0]) + 1, len(text) if end < 0 else end


def is_key_setting(text: bytes, span: Span) -> bool:
    """True if `span` is the value of a key file setting in ssh's configuration or debug output."""
    return _KEY_SETTING.is_found_in(text[max(span[0] - 200, 0) : span[0]].rpartition(b"\n")[2])


def is_in_comment(text: bytes, span: Span) -> bool:
    """True if `span` is in a comment or docstring. A comment-like line in a multi-line string does not count."""
    start, end = _get_line_span(text, span)
    if _DOCSTRING.is_found_in(text[max(span[0] - 2000, 0) : span[0]]) and b"__doc__" not in text:
        return True
    if text.count(b"\n", start, end) or any(text.count(quote, 0, start) % 2 for quote in (b'"""', b"'''", b"`")):
        return False
    before = text[start : span[0]]
    return bool(before.strip()) and b"\r" not in before and _COMMENT.is_found_in(before)
