{{ include "boxfleet.daemon" (dict
  "root" .
  "component" "scheduler"
  "port" 9464
  "stopSeconds" (include "boxfleet.stopSeconds" .)) }}
