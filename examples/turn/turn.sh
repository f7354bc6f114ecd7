#!/usr/bin/env bash
# The turn of turn.py with no client: kcat writes five jobs and reads their results.
#
# Start `boxfleet dev` in this directory, or set BOXFLEET_BROKERS. A real platform would use a JSON
# parser, and fetch files of over 256 KiB from the blob store.
set -euo pipefail

here=$(dirname "$0")
brokers=${BOXFLEET_BROKERS:-$(sed -n 's/^BOXFLEET_BROKERS=//p' .boxfleet/env)}
jobs=${BOXFLEET_JOBS_TOPIC:-boxfleet.jobs}
results=${BOXFLEET_RESULTS_TOPIC:-boxfleet.results}
session=chat-42
turn=$(date +%s)-$$

send() { # NAME FIELDS
    echo "{\"id\": \"$turn-$1\", \"session\": \"$session\", $2}" |
        kcat -P -b "$brokers" -t "$jobs" -k "$session" -X partitioner=murmur2_random
}

field() { # NAME RECORD: a field's text, with its escapes
    sed -nE "s/.*\"$1\": ?\"(([^\"\\\\]|\\\\.)*)\".*/\\1/p" <<<"$2"
}

# A session runs its jobs in order, so all can be sent at once.
skill=$(tar -czf - -C "$here/skills" report | base64 -w 0)
sales=$(base64 -w 0 "$here/sales.csv")
command="python3 scripts/chart.py /workspace/inbox/$turn/sales.csv /workspace/outbox/$turn"
send register '"type": "register", "replace": true, "source": {"base64": "'"$skill"'"}'
send activate '"type": "activate", "skill": "report"'
send put '"type": "attachment", "op": "put", "turn": "'"$turn"'",'\
' "files": [{"name": "sales.csv", "base64": "'"$sales"'"}]'
send exec '"type": "exec", "skill": "report", "command": "'"$command"'"'
send collect '"type": "attachment", "op": "collect", "turn": "'"$turn"'"'

# Reading from the beginning misses no result. A long-lived consumer would subscribe before sending.
exec < <(exec kcat -C -q -u -b "$brokers" -t "$results" -o beginning)
trap 'kill $!' EXIT
while read -r -t 120 result; do
    id=$(field id "$result")
    [[ $id == "$turn"-* ]] || continue
    if ! grep -qE '"ok": ?true' <<<"$result"; then
        echo "a job failed: $result" >&2
        exit 1
    fi
    case $id in
    *-exec) printf '%b' "$(field stdout "$result")" ;;
    *-collect)
        mkdir -p out
        field base64 "$result" | base64 -d >out/chart.svg
        echo "saved out/chart.svg"
        exit
        ;;
    esac
done
echo "no result came: is the fleet running?" >&2
exit 1
