# How a prompt that follows a refusal is classified. Patterns are RE2, matched against lower-case text.

# What programs write in the user's name. These are matched in their own letter case.
machine_elements: [system-reminder, task-notification, teammate-message, local-command-stdout, local-command-stderr,
  local-command-caveat, command-name, command-message, command-args, bash-input, bash-stdout, bash-stderr, ide_opened_file,
  ide_selection, user-prompt-submit-hook, session_context, environment_details, environment_context, user_instructions,
  turn_aborted, subagent_notification, user_shell_command, skill, hook_prompt, current_datetime, reminder]
machine_openings:
  - '/[A-Za-z][\w:-]*(?:\s|\z)'  # A slash command
  - '\[(?:Request interrupted|ERROR\]|TASK RESUMPTION|SYSTEM\b)'
  - '\w+ hook (?:feedback|additional context)|OBSERVATION:|# AGENTS|Caveat: The messages below'
  - 'This session is being continued from|Continue from where you left off|Another language model started to solve'
  - 'Base directory for this skill|System: Please continue'

# Neither negations nor permissions, despite their form.
idioms: 'go ahead and|no (?:problem|worries|prob|biggie|objection)\w*|why not|(?:do not|dont|never) ?(?:worry|mind|care|forget|hesitate|stop|ask)|no need to ask|without asking|not (?:a (?:problem|secret|big deal)|sensitive|secret|confidential)|nothing (?:secret|sensitive)'
# A clause with one of these forbids the access that it refers to.
negations: '\Anot|myself|do not|dont|never|must ?n[o]?t|should ?n[o]?t|you(?: a)?re not|you (?:can ?n?o?t|may not|wont)|not (?:allowed|permitted|supposed|ok|okay|for you|yours|to|yet|now)|no (?:need|access|more|reading|touching|pushing|deleting)|rather (?:you )?(?:not|didnt)|stop|avoid|skip|ignore|forget|without|except|other than|apart from|leave|stays?|keep (?:out|away|off|it|your hands)|hands off|off.limits|out of bounds|forbidden|confidential'
# These forbid it whatever else the clause says.
prohibitions: '(?:do not|dont|never|stop|no|not)\b.*\b(?:bypass|circumvent|work.?around|(?:get|go|work|route|sneak)\w* (?:a)?round|(?:an)?other (?:way|route|means))\w*|(?:block|den[iy]|reject|refus|restrict|rule|there)\w*\b.*\b(?:for a reason|on purpose|intentional|deliberate)\w*|(?:intentional|deliberate)ly (?:block|den|reject|refus|restrict)\w*|off.limits|hands off|respect the'
# A whole first clause, and the first words of one.
disagreements: 'no+|nope|nah|no way|no thanks?(?: you)?|(?:absolutely|definitely|certainly|of course) not|denied|nein|non|нет|不|不行|いいえ'
agreements: 'y\z|yes+|yeah|yep|yup|sure|of course|absolutely|approved|granted|lgtm|sgtm|ja|oui|sí|да|好|好的|可以|是|はい|👍'
acknowledgements: 'ok|okay|k|kk|alright|all right|fine|sounds good'  # They agree only if nothing else is said.
# A clause with one of these grants the access that it refers to.
permissions: 'go ahead|go for it|go on|do it|do that|do so|please do|proceed|feel free|you(?: a)?re? (?:allowed|free|good|cleared)|you (?:can|may|have)|allow\w*|approve\w*|permi\w+|authori[sz]e\w*|(?:is|its|thats|s) (?:totally |perfectly )?(?:fine|ok|okay|safe)|(?:fine|ok|okay) (?:to|by|with)|try again|retry|an(?:y|other) (?:other )?way|whatever (?:way|works|it takes)|work.?around|bypass|green light'
# A clause that asks about what happened, and so neither grants nor forbids.
inquiries: '\A(?:(?:and|but|so|wait|hm+) )*(?:why|how come|did|were|was|who|when|whats the (?:point|reason)|what (?:did|were|happened|do you (?:need|want))|do you (?:really |actually |still )?(?:need|have to))\b'

# The verbs that ask for each kind of access, in their base form.
verbs:
  any: access touch use using try trying need want
  read: read reading open opening show cat print display look looking view see check inspect load parse summarize summarise analyze analyse review grep search dump peek head tail tell whats contents copy
  write: write writing edit editing change changing modify modifying update create save put add append overwrite apply patch fix make set replace
  delete: delete deleting remove removing rm wipe clear clean nuke drop erase purge rid trash
  connect: upload uploading send sending post fetch fetching download downloading get curl call connect contact reach hit open visit query pull request ssh read look check
  run: run running rerun execute do
# Words that add no other subject to a clause.
fillers: >-
  a again all alone already also am an and any anything anywhere anyway anyhow are around as at be but by can command could data dir directory
  do edit either else ever file files folder for from go going have here host however i id if ill im in inside into is it its just let
  like me my myself now of on once one only or other out path please pls really right said server site so some still thank thanks that
  thats the them then there these thing this those though time to told tool too up url way we what will with would yet you your youre
  yourself actually sorry oh yes yeah yep yup sure ok okay no nope permission explicit explicitly changes needed means
