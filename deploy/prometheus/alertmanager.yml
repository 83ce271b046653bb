# Routes by the `action` label of rules.yaml. Put your pager and your ticket queue in the receivers.
route:
  receiver: tickets
  group_by: [alertname, project]
  routes:
    - matchers: ['action="page"']
      receiver: pager
      group_wait: 0s

receivers:
  - name: pager
    webhook_configs:
      - url: http://pager.example/hook
  - name: tickets
    webhook_configs:
      - url: http://tickets.example/hook
