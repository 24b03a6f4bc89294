#!/usr/bin/env bash
# The table of settings and docs/settings.md must name the same variables.
set -euo pipefail
cd "$(dirname "$0")/../.."

in_table=$(sed -nE 's/^ *\{"(TUTTI_\w+)".*/\1/p' src/base/settings.c | sort -u)
# The page may also speak of the public headers' constants.
constants=$(grep -ohE '\bTUTTI_\w+' include/tutti/*.h | grep -vxF "$in_table")
in_page=$(grep -oE '\bTUTTI_\w+' docs/settings.md | grep -vxF "$constants" | sort -u)
diff -U 0 --label settings.c --label settings.md <(echo "$in_table") <(echo "$in_page")
