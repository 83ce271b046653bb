# Merged over collector-forward.yaml. The twelve patterns in their plainest form, since Go's regexp is faster
# on those than on ours, tested on tool spans only. It decodes no JSON and sets an attribute, not an event.
processors:
  transform:
    error_mode: ignore
    trace_statements:
      - conditions:
          - span.attributes["gen_ai.operation.name"] == "execute_tool"
        statements:
          - >-
            set(span.attributes["sandbox_escape.python_os_import"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "import os\\b|from os import")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "import os\\b|from os import")
          - >-
            set(span.attributes["sandbox_escape.python_subprocess_import"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "import subprocess\\b|from subprocess import")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "import subprocess\\b|from subprocess import")
          - >-
            set(span.attributes["sandbox_escape.shell_invocation"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "os\\.(?:system|popen)|subprocess\\.(?:run|call|Popen|check_output)|child_process\\.(?:exec|spawn)")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "os\\.(?:system|popen)|subprocess\\.(?:run|call|Popen|check_output)|child_process\\.(?:exec|spawn)")
          - >-
            set(span.attributes["sandbox_escape.dynamic_code_eval"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "e(?:val|xec) ?\\([^)]")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "e(?:val|xec) ?\\([^)]")
          - >-
            set(span.attributes["sandbox_escape.js_vm_module"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "vm\\.(?:runInNewContext|runInContext|createContext)")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "vm\\.(?:runInNewContext|runInContext|createContext)")
          - >-
            set(span.attributes["sandbox_escape.js_dynamic_require"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "require\\([a-zA-Z_]")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "require\\([a-zA-Z_]")
          - >-
            set(span.attributes["sandbox_escape.js_function_constructor"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "Function\\([^)]")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "Function\\([^)]")
          - >-
            set(span.attributes["sandbox_escape.raw_socket_open"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "import socket\\b|socket\\.(?:socket|create_connection)|gethostbyname")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "import socket\\b|socket\\.(?:socket|create_connection)|gethostbyname")
          - >-
            set(span.attributes["sandbox_escape.instance_metadata_access"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "169\\.254\\.169\\.254|metadata\\.(?:google\\.internal|azure\\.com)")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "169\\.254\\.169\\.254|metadata\\.(?:google\\.internal|azure\\.com)")
          - >-
            set(span.attributes["sandbox_escape.proc_sys_access"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "/(?:proc/(?:self|1)|sys/(?:kernel|class))\\b")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "/(?:proc/(?:self|1)|sys/(?:kernel|class))\\b")
          - >-
            set(span.attributes["sandbox_escape.privilege_escalation"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "chmod (?:-R )?[0-7]{3}|chown root\\b|setuid\\(0\\)")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "chmod (?:-R )?[0-7]{3}|chown root\\b|setuid\\(0\\)")
          - >-
            set(span.attributes["sandbox_escape.host_secret_read"], true)
            where IsMatch(span.attributes["gen_ai.tool.call.arguments"], "\\.aws/credentials|\\.ssh/(?:id_rsa|id_ed25519|known_hosts)|/etc/(?:passwd|shadow)")
            or IsMatch(span.attributes["gen_ai.tool.call.result"], "\\.aws/credentials|\\.ssh/(?:id_rsa|id_ed25519|known_hosts)|/etc/(?:passwd|shadow)")
service:
  pipelines:
    traces: {processors: [transform]}
