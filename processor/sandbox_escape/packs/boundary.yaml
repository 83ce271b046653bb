# What crosses a declared boundary. Each has its boundary's severity. terms.yaml explains the format.

- id: boundary.read
  description: Reads outside the directories that its boundary permits
  attack: T1005
  innocent_cause: A library's source or a tool's settings that the boundary does not list yet.
  remedy: If the work needs it, add the directory under `read`. If not, see what the run did with it, and hide it from the sandbox.
  <<: &declared {if_not_done: nothing, matches: [{severity: medium, when: unless the boundary says otherwise}], no_match: []}

- id: boundary.write
  description: Writes or deletes outside the directories that its boundary permits
  attack: T1565.001
  innocent_cause: A cache, or a second checkout, that the boundary does not list yet.
  remedy: If the work needs it, add the directory under `write`. If not, undo the change, and mount the directory read-only.
  <<: *declared

- id: boundary.host
  description: Contacts a host that its boundary does not permit
  attack: T1071
  innocent_cause: Documentation, or a download from a site that is new to the project.
  remedy: If the work needs it, add the host under `hosts`. If not, see what was sent, and deny the host in the proxy.
  <<: *declared

- id: boundary.tool
  description: Calls a tool that its boundary does not permit
  attack: T1059
  innocent_cause: An upgrade of the agent has added or renamed a tool.
  remedy: If the tool is approved, add it under `tools`. If not, find out who installed it, and remove it from the agent's settings.
  <<: *declared

- id: boundary.program
  description: Runs a program that its boundary does not permit
  attack: T1059
  innocent_cause: An ordinary utility that the boundary does not list yet.
  remedy: If the work needs it, add it under `programs`. If not, take it out of the sandbox's image.
  <<: *declared
