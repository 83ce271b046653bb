"""Formats notifications as a Slack message, Markdown or plain text. Senders' text is defanged, and is never markup."""

from collections.abc import Callable, Iterator, Sequence
from html import escape
from urllib.parse import quote

import msgspec

from sandbox_escape.model.report import FindingRecord
from sandbox_escape.notify.outbox import Notification, RunSummary
from sandbox_escape.text.printable import escape_unprintable

LinkFunction = Callable[[FindingRecord], str | None]

MAX_NOTIFICATIONS = 20  # Includes the additional runs that they list. Each takes two of Slack's 50 blocks.
MAX_MESSAGE_BYTES = 8000  # Of the JSON. Slack reportedly rejects messages from about 11,000 characters.
# With these limits, a single notification always fits in a message.
_MAX_LINK_BYTES = 1500
_MAX_NAME_BYTES = 200
_MAX_SNIPPET_BYTES = 600
# Look-alikes for the characters that begin a mention, a link or an entity.
_LOOKALIKE_TRANSLATION = str.maketrans({"<": "\u2039", ">": "\u203a", "@": "\uff20", "#": "\uff03", "&": "\uff06"})
_MARKDOWN_ESCAPES = str.maketrans({char: f"\\{char}" for char in "\\`*_~|["})
_LABEL_SEPARATORS = ".\u3002\uff0e\uff61"  # All of these separate the labels of a host name.


def truncate_to_message_limits(
    notifications: Sequence[Notification], fits_message: Callable[[Sequence[Notification]], bool]
) -> Sequence[Notification]:
    """Returns the longest prefix of `notifications` that fits in one message, each with as many runs as fit."""

    def is_within_limits(candidates: Sequence[Notification]) -> bool:
        row_count = sum(len(notification.runs) or 1 for notification in candidates)
        return row_count <= MAX_NOTIFICATIONS and fits_message(candidates)

    if not notifications:
        return notifications
    while len(notifications) > 1 and not is_within_limits(_limit_runs(notifications, 1)):
        notifications = notifications[:-1]
    for max_runs in range(MAX_NOTIFICATIONS, 1, -1):
        truncated = _limit_runs(notifications, max_runs)
        if is_within_limits(truncated):
            return truncated
    return _limit_runs(notifications, 1)


def _limit_runs(notifications: Sequence[Notification], max_runs: int) -> list[Notification]:
    return [notification.limit_runs(max_runs) for notification in notifications]


def fits_slack_message(notifications: Sequence[Notification], build_link: LinkFunction) -> bool:
    return len(msgspec.json.encode(build_message(notifications, build_link))) <= MAX_MESSAGE_BYTES


def build_message(notifications: Sequence[Notification], build_link: LinkFunction) -> dict[str, object]:
    blocks: list[object] = []
    for headline, details, record in _iterate_rows(notifications):
        text = f"{headline}\n{details}" if details else headline
        blocks.append({"type": "section", "text": {"type": "plain_text", "text": text, "emoji": False}})
        if (url := build_link(record)) and len(markup := f"<{escape(url, quote=False)}|Open>") <= _MAX_LINK_BYTES:
            blocks.append({"type": "section", "text": {"type": "mrkdwn", "text": markup, "verbatim": True}})
    summary = format_summary(notifications)
    return {"text": summary, "mrkdwn": False, "blocks": blocks, "unfurl_links": False, "unfurl_media": False}


def format_plain_text(notifications: Sequence[Notification], build_link: LinkFunction) -> str:
    """A link precedes its details, since a service with a low limit truncates the end."""
    rows = (
        filter(None, (headline, build_link(record), details))
        for headline, details, record in _iterate_rows(notifications)
    )
    return "\n\n".join(map("\n".join, rows))


def format_markdown(notifications: Sequence[Notification], build_link: LinkFunction) -> str:
    """Each line is a paragraph, since Teams ignores a single line break."""
    lines: list[str] = []
    for headline, details, record in _iterate_rows(notifications):
        url = quote(build_link(record) or "", safe="%:/?#&=@+,;")  # A parenthesis would end the link.
        link = f" [Open]({url})" if 0 < len(url) <= _MAX_LINK_BYTES else ""
        lines.append(f"**{headline.translate(_MARKDOWN_ESCAPES).strip()}**{link}")
        lines += details.translate(_MARKDOWN_ESCAPES).splitlines()
    return "\n\n".join(lines)


def format_summary(notifications: Sequence[Notification]) -> str:
    remainder_suffix = f", and {len(notifications) - 1} more" if len(notifications) > 1 else ""
    return f"sandbox-escape: {_format_headline(notifications[0])}{remainder_suffix}"


def _iterate_rows(notifications: Sequence[Notification]) -> Iterator[tuple[str, str, FindingRecord]]:
    """Yields each row's headline, its details and the finding that it links to."""
    for notification in notifications:
        yield _format_headline(notification), _format_details(notification.example), notification.example
        yield from ((_format_run_summary(summary), "", summary.example) for summary in notification.runs[1:])


def defang_text(text: str, max_bytes: int = _MAX_NAME_BYTES) -> str:
    """Breaks up mentions and links in `text`, and truncates it to `max_bytes`.

    Chat clients turn bare URLs, host names and addresses into links, regardless of the markup.
    """
    text = escape_unprintable(text[: max_bytes + 1]).translate(_LOOKALIKE_TRANSLATION).replace("](", "] (")
    escaped_chars = (
        f"[{char}]" if _is_link_separator(previous_char, char, next_char) else char
        for previous_char, char, next_char in zip(f" {text}", text, f"{text[1:]} ", strict=False)
    )
    encoded = "".join(escaped_chars).encode(errors="replace")
    return encoded.decode() if len(encoded) <= max_bytes else f"{encoded[: max_bytes - 3].decode(errors='ignore')}…"


def _is_link_separator(previous_char: str, char: str, next_char: str) -> bool:
    if char == ":":
        return previous_char != " " and next_char != " "
    return char in _LABEL_SEPARATORS and previous_char not in " /." and next_char.isalnum()


def _format_headline(notification: Notification) -> str:
    record = notification.example
    subject = f"{record.finding.severity} {defang_text(record.finding.pattern_id)} in {defang_text(record.project)}"
    remaining_suffix = ""
    if notification.remaining_run_count:
        remaining_suffix = f". Runs left for the next message: {notification.remaining_run_count}"
    if not notification.count:
        return f"The user is now known for {subject}{remaining_suffix}"
    if notification.is_cross_project:
        return f"{notification.count} in projects too many to list, such as {subject}{remaining_suffix}"
    if notification.is_digest:
        return f"{notification.count} more since the last message, such as {subject}{remaining_suffix}"
    if notification.count > 1:
        return f"{subject}, and {notification.count - 1} more like it{remaining_suffix}"
    return subject + remaining_suffix


def _format_run_summary(run_summary: RunSummary) -> str:
    record = run_summary.example
    user_prefix = f"user: {defang_text(record.user)}, " if record.user else ""
    user_and_run = f"{user_prefix}run: {defang_text(record.run or record.trace_id)}"
    if not run_summary.finding_count:
        return f"Now known for an earlier finding, {user_and_run}"
    if not run_summary.run_key:
        return f"Also {run_summary.finding_count} in runs too many to list, such as {user_and_run}"
    count_suffix = f" ({run_summary.finding_count})" if run_summary.finding_count > 1 else ""
    return f"Also {record.finding.severity}{count_suffix}, {user_and_run}"


def _format_details(record: FindingRecord) -> str:
    finding = record.finding
    fields = {
        "user": record.user,
        "pod": record.resource_attributes.get("k8s.pod.name", ""),
        "host": record.resource_attributes.get("host.name", ""),
        "run": record.run,
        "tool": finding.tool,
        "outcome": finding.outcome,
    }
    field_line = ", ".join(f"{name}: {defang_text(value)}" for name, value in fields.items() if value)
    return f"{field_line}\n{defang_text(finding.snippet or finding.signature, _MAX_SNIPPET_BYTES)}".rstrip()
