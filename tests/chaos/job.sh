# shellcheck shell=bash disable=SC2154,SC2094
# The command of an exec job. It gets its session, number, ticks, journal and exit code as variables.
# It names its sandbox in /dev/shm, which no snapshot has.
[[ -s /dev/shm/name ]] || { echo "$RANDOM$RANDOM$RANDOM" >"/dev/shm/$number" && ln "/dev/shm/$number" /dev/shm/name; } 2>/dev/null
read -r sandbox </dev/shm/name
echo "begin $number ${sandbox:=unnamed}" >>"/marks/$session"

last=none skill=missing
[[ -s last ]] && read -r last <last
[[ -e .skills/kept/data ]] && skill=skill
echo "$last $skill"
echo "$number" >last || code=99 # WRITE_FAILED
echo "$number" >>"$journal" || code=99
[[ ! -e inbox/t/file ]] || mv inbox/t/file outbox/t/ || code=99
for ((tick = 0; tick < ticks; tick++)); do
    echo "$tick" >&2
    sleep 0.05
done
while [[ -e /marks/$session.gate ]]; do sleep 0.05; done

echo "end $number $sandbox" >>"/marks/$session"
exit "$code"
