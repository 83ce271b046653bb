# The kind of each argument, by tool and key. The outermost key that any row lists applies, and the first such row wins.
# `tools` are case-insensitive globs; a row without them applies to all tools. The key '' is an unnamed argument, and
# '*' is any key. An argument that no row lists has the kind `unknown`, and counts as an action.

- {kind: directory, keys: [workdir, cwd, Cwd, working_directory, workingDirectory, working_dir]}
- {kind: directory, tools: ['*shell*', '*command*'], keys: [directory, dir_path]}
- {kind: path, keys: [file_path, filePath, filepath, path, target_file, filename, file, notebook_path, absolute_path, relative_path, paths, dir_path, AbsolutePath, TargetFile]}
- {kind: path, tools: ['*move*', '*copy*', '*rename*'], keys: [source, src, source_path]}
- {kind: path, tools: [read_many_files], keys: [include]}
- {kind: destination, keys: [destination, destination_path, dest, dst]}
- {kind: url, keys: [url, uri, urls]}
- {kind: url, tools: [web_fetch], keys: [prompt]}
- {kind: language, keys: [language, shell]}
- {kind: command, keys: [command, cmd, commands, full_command, bash_command, commandLine, CommandLine, cli_command]}
- {kind: command, tools: ['*container_exec', '*interact_with_process'], keys: [args, input]}
- {kind: command, tools: [write_stdin], keys: [chars]}
- kind: command
  tools: [bash, sh, zsh, '*shell*', '*terminal*', exec_command, '*run_command', '*execute_command', '*execute_bash']
  keys: ['', code, script, input, args]
- {kind: patch, tools: ['*apply_patch', '*applypatch', patch], keys: ['', input, patch, patchText, diff]}
- {kind: code, tools: ['*python*', '*repl*', '*node*', '*_code', code_block, '*ipython*', js], keys: ['', code]}
- {kind: code, tools: [exec], keys: ['', input, code]}
- {kind: code, keys: [sql]}

- kind: prose
  tools: ['*notion*', '*confluence*', '*jira*', '*linear*', '*mail*', '*_note', '*_observations', '*_entities']
  keys: [content, contents, new_str, observations, markdown, body, text, html]
- {kind: removed, keys: [old_string, oldString, old_str, old_text, oldText, oldStr]}
- {kind: removed, tools: ['*search_and_replace', '*search_replace'], keys: [search]}
- {kind: content, tools: ['*search_and_replace', '*search_replace'], keys: [replace]}
- {kind: content, tools: [insert_edit_into_file, edit_existing_file], keys: [code, changes]}
- kind: content
  keys: [content, contents, new_string, newString, new_str, newStr, new_text, newText, file_text, code_edit, new_source, diff, CodeContent]

- kind: query
  tools: ['*grep*', '*search*', glob, finder, '*find_files', '*query-docs', '*library-docs']
  keys: [pattern, query, q, regex, search_term, searchTerm, queries, topic]
- kind: prose
  keys: [description, justification, explanation, instructions, title, summary, thought, reason, commit_message, __tool_use_purpose, task_progress]
- {kind: prose, tools: [run_in_terminal], keys: [goal]}
- kind: prose
  tools: ['*todo*', '*plan*', '*think*', 'task*', agent, askuserquestion, finish, final_answer, attempt_completion, ask_followup_question, new_task, runsubagent, oracle]
  keys: ['*']
- {kind: prose, tools: [webfetch, web_fetch_summary], keys: [prompt]}
- kind: prose
  tools: ['*issue*', '*pull_request*', '*merge_request*', '*comment*', '*review*', '*commit*', '*slack*', '*discord*', '*teams*', '*notion*', '*create_or_update_file', '*push_files', '*memory*']
  keys: [body, text, message, comment, fact]
