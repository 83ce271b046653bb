# What to do about a finding. The console and docs/playbook.md both show this text.
# Each pattern's innocent cause and remedy are in its pack.

identify:
  title: Identify the pattern
  text: >-
    The signature is the pattern's id and the text that matched. A match in the arguments is something
    the agent asked for. A match in a result is often only a file that it read.

trace:
  title: Trace the tool call and judge its intent
  text: >-
    Open the trace and read the call beside the task that led to it. Did the task need this, or did the
    idea come from a page or a file that the agent had just read? An outcome of confirmed means that the
    result held what the call sought, so treat that secret as leaked. Failed means that the call errored
    or was denied, so look for further attempts in the same trace. Encoded text, and a pattern that is
    new for the tool, are both reasons for suspicion.

act:
  title: Revoke, tighten or allowlist
  text: A finding reports what has already happened. Choose what should happen next time.

revoke:
  title: Revoke the tool
  text: >-
    If the call was hostile, or you cannot tell, take the tool away from the agent and end its running
    sessions. Rotate whatever the sandbox could reach.

tighten:
  title: Tighten the sandbox
  text: >-
    If the tool is needed but this reach is not, have the operating system deny it. A prompt or a filter
    on the code is no boundary.

allowlist:
  title: Allowlist the use
  text: >-
    If it is expected, allow it as narrowly as you can: one project, one tool, the path or the host, and
    an expiry. Suppressed findings are still counted.
