# shellcheck shell=bash disable=SC2154
# The command of a parallel job. It gets the variables of job.sh, and leaves the workspace alone.
[[ -s /dev/shm/name ]] || { echo "$RANDOM$RANDOM$RANDOM" >"/dev/shm/$number" && ln "/dev/shm/$number" /dev/shm/name; } 2>/dev/null
read -r sandbox 2>/dev/null </dev/shm/name
echo "begin $number ${sandbox:=unnamed}" >>"/marks/$session"

echo "$session-$number"
for ((tick = 0; tick < ticks; tick++)); do
    echo "$number.$tick" >&2
    sleep 0.05
done

echo "end $number $sandbox" >>"/marks/$session"
exit "$code"
