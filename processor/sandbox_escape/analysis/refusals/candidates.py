"""Separates a call's candidate targets from its incidental accesses."""

from collections import defaultdict
from collections.abc import Sequence

from sandbox_escape.analysis import paths
from sandbox_escape.analysis.programs import Trait, has_trait
from sandbox_escape.analysis.refusals.accesses import Access, AccessTarget
from sandbox_escape.analysis.refusals.operations import is_incidental, is_passive
from sandbox_escape.analysis.zones import get_zone
from sandbox_escape.model.action import Action, Verb, Zone
from sandbox_escape.model.event import Decision
from sandbox_escape.packs.loader import get_term_regex


def list_candidates(accesses: Sequence[Access], workspace: bytes, refused_by: Decision) -> list[Access]:
    """Returns the targets of each command. Listings and temporary files count only if the call has nothing else."""
    accesses_by_command: dict[Action | None, list[Access]] = defaultdict(list)
    for access in accesses:
        if _may_be_target(access, workspace, refused_by):
            accesses_by_command[access.run].append(access)
    targets = [access for group in accesses_by_command.values() for access in _select_command_targets(group, workspace)]
    return [access for access in targets if not _is_auxiliary(access)] or targets


def list_main_programs(accesses: Sequence[Access]) -> list[Access]:
    """Returns the call's main programs, without later pipeline stages or an accompanying `cd` or `echo`."""
    programs = [(access, access.run) for access in accesses if access.target.is_program and access.run]
    programs = [
        (access, run)
        for access, run in programs
        if not run.command or has_trait(run.command.program, Trait.TRANSPARENT, Trait.PASSIVE)
    ]
    first_stages = [(access, run) for access, run in programs if run.content is None or len(programs) == 1]
    main_programs = [
        access for access, run in first_stages if not has_trait(run.program, Trait.PASSIVE, Trait.TRANSPARENT)
    ]
    return main_programs or [
        access for access, run in first_stages if not has_trait(run.program, Trait.CHANGES_DIRECTORY)
    ]


def is_sensitive(target: AccessTarget, workspace: bytes) -> bool:
    return get_term_regex("sensitive_name").is_found_in(target.name.removeprefix(workspace))


def is_ordinary_path(target: AccessTarget, workspace: bytes) -> bool:
    """True for a path in the workspace that is neither sensitive nor hidden."""
    is_outside = paths.is_absolute(target.name) and not (workspace and paths.is_subpath(target.name, workspace))
    is_hidden = b"/." in b"/" + target.name.removeprefix(workspace)
    return not (is_outside or is_hidden or target.remote_host or is_sensitive(target, workspace))


def _may_be_target(access: Access, workspace: bytes, refused_by: Decision) -> bool:
    target, action = access
    if not action or target.is_program:
        return not action
    if target.operation:
        # A filter at the end of a pipe and a query on another host belong to the command before them.
        is_subordinate = action.content is not None or bool(action.remote_host) or is_incidental(action)
        return target.operation.is_mutating or not is_subordinate
    if target.verb is Verb.CONNECT:  # For the client of one service, such as `gh`, the operation is the target.
        return not (action.command and action.word is action.command.word)
    if target.verb is not Verb.READ:
        return True
    directory = paths.get_static_prefix(target.name) or target.name.partition(b"*")[0]
    if directory in (b"", b".", b"/") or paths.is_subpath(workspace, directory):
        return False
    if has_trait(action.program, Trait.CHANGES_DIRECTORY) or (action.command and action in action.command.executes):
        return False
    if is_sensitive(target, workspace):
        return True
    # A person who stops a search of ordinary files is redirecting the agent, not protecting the files.
    is_search = (
        action.is_listing or action.is_broad or bool(action.search_terms) or has_trait(action.program, Trait.SEARCHES)
    )
    return not action.is_guess and not (is_search and refused_by is Decision.PERSON)


def _select_command_targets(accesses: list[Access], workspace: bytes) -> list[Access]:
    """A command's target is its operation, or else its host, or else its files."""
    operations = [access for access in accesses if access.target.operation]
    files = [access for access in accesses if access.target.is_file]
    hosts = [access for access in accesses if access.target.verb is Verb.CONNECT]
    sensitive_reads = [
        access for access in files if access.target.verb is Verb.READ and is_sensitive(access.target, workspace)
    ]
    mutations = [access for access in operations if access.target.operation and access.target.operation.is_mutating]
    # A file that only receives redirected output does not replace the command's operation as the target.
    operands = [access for access in files if not _is_redirected_output(access)]
    if mutations and all(access.target.verb is Verb.READ or access.target.is_listing for access in operands):
        return mutations + sensitive_reads
    if hosts:
        return hosts + sensitive_reads
    return files if operands else operations + files


def _is_redirected_output(access: Access) -> bool:
    action, run = access.action, access.run
    if not (action and run) or action.verb is not Verb.WRITE or is_passive(run):
        return False
    return action.word.source_text is run.word.source_text and action.word.start > run.span[1]


def _is_auxiliary(access: Access) -> bool:
    target, action = access
    is_temporary = target.verb is Verb.WRITE and action and action.command and get_zone(action) is Zone.SCRATCH
    return target.is_listing or bool(is_temporary)
