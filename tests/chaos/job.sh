# shellcheck shell=bash disable=SC2154,SC2094
# The command of every job. It gets its session, number, pause and exit code as variables.
[[ -s /tmp/name ]] || echo "$RANDOM$RANDOM$RANDOM" >/tmp/name
read -r sandbox </tmp/name
echo "begin $number $sandbox" >>"/marks/$session"

last=none skill=missing
[[ -s last ]] && read -r last <last
[[ -e .skills/kept/data ]] && skill=skill
echo "$last $skill"
echo "$number" >last
[[ -e inbox/t/file ]] && mv inbox/t/file outbox/t/
[[ $pause == 0 ]] || sleep "$pause"

echo "end $number $sandbox" >>"/marks/$session"
exit "$code"
